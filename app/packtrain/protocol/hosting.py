"""Messages for running a model on a gate's node, and for finding out what that would take."""

from msgspec import Struct

from packtrain.planning.values.computers import LinkProfile, Size
from packtrain.planning.values.plan import Plan
from packtrain.protocol.content import ContentId, Manifest
from packtrain.protocol.engine import ModelHeader
from packtrain.protocol.framing import Message
from packtrain.protocol.gate import Contact


class ListModels(Message, frozen=True):
    pass


class LibraryEntry(Struct, frozen=True):
    name: str
    size_bytes: Size
    quantisation: str = ""


class Models(Message, frozen=True):
    entries: tuple[LibraryEntry, ...]


class DescribeModel(Message, frozen=True):
    """Answered with a ModelHeader. The name is one from Models, never a path."""

    name: str


class DownloadModel(Message, frozen=True):
    """From the gate's own hub, for as long as the link lasts. Progress comes before the answer."""

    repository: str
    # One of those that the hub lists for it.
    file: str


class Downloaded(Message, frozen=True):
    name: str


class Survey(Message, frozen=True):
    sizes: tuple[Size, ...]
    content_id: ContentId | None
    # Other nodes that the runner might use.
    others: tuple[Contact, ...]


class Running(Struct, frozen=True):
    """A model that is loaded for the borrower who asks."""

    name: str
    content_id: ContentId
    plan: Plan


class SurveyReport(Message, frozen=True):
    # A byte for each chunk, 1 where this node has it. Empty means none.
    held: bytes
    in_library: bool
    # The most that its store could hold of one model.
    store_room: Size
    # By the names in the Survey: those that it may use.
    links: dict[str, LinkProfile]
    running: tuple[Running, ...]


class HostModel(Message, frozen=True):
    """Loads a model here, or attaches to the copy that is loaded. Runner messages follow both ways.

    With a manifest, the borrower has the file. Without, the library of `holder` has, or else the gate's.
    """

    engine_version: str
    header: ModelHeader
    plan: Plan
    lenders: tuple[Contact, ...]
    manifest: Manifest | None = None
    holder: Contact | None = None


class SupplyNeeded(Message, frozen=True):
    """Answered with OfferModel, on a bulk connection."""

    token: bytes


class Eject(Message, frozen=True):
    """On a link to a hosted model, unloads that one. On any other, all of the borrower's."""

    # Leave it to the borrower's other programs, if any are attached.
    only_if_alone: bool = False


class Ejected(Message, frozen=True):
    names: tuple[str, ...]
