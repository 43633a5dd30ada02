"""A paired node whose devices we may use: our link to it, and what it last said."""

import asyncio
from collections.abc import Callable, Sequence

from msgspec.structs import replace
from typing_extensions import TypeForm

from packtrain.errors import PacktrainError
from packtrain.network.identity import Identity
from packtrain.network.links import (
    Link,
    NotPairedError,
    UnreachableError,
    connect,
    keep_pinging,
    ping,
    quickest,
)
from packtrain.planning.names import clean_name
from packtrain.planning.values import Device
from packtrain.processes.runner import receive_after_progress
from packtrain.processes.tasks import first_of
from packtrain.protocol.engine import Inventory
from packtrain.protocol.framing import M, Message, Progress, plain_text
from packtrain.protocol.gate import SILENCE_LIMIT_S, Address, AskStatus, Contact

# For listing its devices, and between two reports of measuring one.
MEASURE_DEADLINE_S = 180.0
# A held link that is slower than this to answer is given up, and made anew.
PING_DEADLINE_S = 2.0
MAX_LISTED = 16


class Lender:
    def __init__(
        self,
        identity: Identity,
        contact: Contact,
        on_progress: Callable[[Progress], object] = lambda progress: None,
    ) -> None:
        self.contact = contact
        # What it calls itself. Untrusted.
        self.own_name = ""
        self.inventory: Inventory | None = None
        self.round_trip_s: float | None = None
        self.problem: PacktrainError | None = None
        self._identity = identity
        self._on_progress = on_progress
        self._link: Link | None = None
        # The addresses of both computers, when the held link was chosen.
        self._routes: set[Address | str] = set()
        self._turn = asyncio.Lock()

    @property
    def name(self) -> str:
        return self.contact.name

    @property
    def is_connected(self) -> bool:
        return self._link is not None

    @property
    def has_forgotten_us(self) -> bool:
        return isinstance(self.problem, NotPairedError)

    @property
    def warning(self) -> str:
        """What is wrong, although it can be used."""
        if not (self.inventory and self.inventory.has_copy):
            return ""
        return (
            f"Two computers answer as {self.name}, because one has a copy of the other's home folder. "
            f"The one at {self.contact.addresses[0]} is used. "
            "The copy needs a new identity, which its window and packtrain doctor offer."
        )

    async def reach(self, hints: tuple[Address, ...], own_hosts: Sequence[str]) -> None:
        """Connects, unless it is connected and has no new route to try. A failure is kept in `problem`."""
        routes: set[Address | str] = {*hints, *own_hosts}
        is_news = len(hints) > 1 and routes != self._routes
        if self._link and not is_news:
            return
        contact = replace(
            self.contact,
            addresses=tuple(dict.fromkeys((*self.contact.addresses[:1], *hints, *self.contact.addresses))),
        )
        try:
            link = await (quickest if len(contact.addresses) > 1 else connect)(self._identity, contact)
        except PacktrainError as error:
            if not self._link:
                self.lose(error)
            return
        if self._link and link.instance != self._link.instance:  # a copy of it, and no route to it
            link.channel.close()
            self._routes = routes
            return
        async with self._turn:
            self.close()
            self._link, self._routes, self.own_name = link, routes, link.name
        others = hints or self.contact.addresses
        self.contact = replace(self.contact, addresses=tuple(dict.fromkeys((link.address, *others))))

    async def ping(self) -> None:
        """Finds out whether the held link still works."""
        async with self._turn:
            if not self._link:
                return
            try:
                async with asyncio.timeout(PING_DEADLINE_S):
                    self.round_trip_s = await ping(self._link.channel)
            except BaseException as error:
                self.close()
                if not isinstance(error, OSError | PacktrainError):
                    raise

    async def check(self, our_name: str, *, fresh: bool) -> None:
        if not self._link:
            return
        question = AskStatus(fresh, our_name)
        try:
            if fresh:
                inventory = await self.ask_apart(question, Inventory, MEASURE_DEADLINE_S)
            else:
                inventory = await self.ask(question, Inventory)
        except PacktrainError as error:
            self.lose(error)
            return

        def as_known_here(device: Device) -> Device:
            return replace(device, node=self.contact.name, description=plain_text(device.description))

        self.inventory = replace(
            inventory,
            engine_version=plain_text(inventory.engine_version),
            devices=tuple(map(as_known_here, inventory.devices)),
            cpu=as_known_here(inventory.cpu),
            problems=tuple(map(plain_text, inventory.problems[:MAX_LISTED])),
            used_by=tuple(map(clean_name, inventory.used_by[:MAX_LISTED])),
        )
        self.own_name, self.problem = inventory.name or self.own_name, None

    async def ask(self, request: Message, answer: TypeForm[M]) -> M:
        """For what a gate answers at once."""
        async with self._turn:
            if not self._link:
                raise self.problem or UnreachableError(self.contact.name)
            try:
                return await self._exchange(self._link, request, answer, SILENCE_LIMIT_S)
            except BaseException:
                # The answer may still come, and would be taken for the next one.
                self.close()
                raise

    async def ask_apart(self, request: Message, answer: TypeForm[M], deadline_s: float) -> M:
        """For what may take long: on a link of its own, while another tells slow from gone."""
        link = await connect(self._identity, self.contact)
        try:
            exchange = self._exchange(link, request, answer, deadline_s)
            return await first_of(exchange, keep_pinging(self._identity, self.contact))
        finally:
            link.channel.close()

    def rename(self, name: str) -> None:
        if name != self.contact.name:
            self.contact, self.inventory = replace(self.contact, name=name), None

    def lose(self, problem: PacktrainError) -> None:
        self.close()
        self.inventory, self.round_trip_s, self.problem = None, None, problem

    def close(self) -> None:
        if self._link:
            self._link.channel.close()
        self._link = None

    def _report(self, progress: Progress) -> None:
        self._on_progress(replace(progress, step=plain_text(progress.step)))

    async def _exchange(self, link: Link, request: Message, answer: TypeForm[M], deadline_s: float) -> M:
        try:
            link.channel.send(request)
            return await receive_after_progress(link.channel, answer, self._report, deadline_s)
        except OSError as error:
            raise UnreachableError(self.contact.name) from error
