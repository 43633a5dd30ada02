"""Replies for other programs, from whichever model they name."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from packtrain.errors import PacktrainError
from packtrain.models.files import is_named, model_name
from packtrain.models.library import Model
from packtrain.models.starter import STARTER, starter_path
from packtrain.node.loader import Wish
from packtrain.node.models import ListedModel
from packtrain.node.node import Node
from packtrain.node.replies import STOPPED
from packtrain.node.turns import OWNER
from packtrain.planning.names import same_name
from packtrain.planning.plan import Placement
from packtrain.processes.runner import UnloadedError
from packtrain.protocol.framing import Progress, plain_text
from packtrain.protocol.runner import Done, Generate, Reading, Token


class NoSuchModelError(PacktrainError):
    pass


class Serving:
    """`placement` is for the models that it loads. Without one, each goes where the user last put it.

    `alias` is what the user typed for the model that is loaded now.
    """

    def __init__(self, node: Node, placement: Placement | None = None, alias: str = "") -> None:
        self._node = node
        self._placement = placement
        self._aliases = {STARTER: model_name(starter_path(node.home))}
        # Those that may be wanted again, the latest last. They need not be in any library.
        self._earlier: dict[str, Wish] = {}
        if alias:
            self._aliases[alias] = node.replies.model_name
            self._remember_loaded()

    async def names(self) -> list[str]:
        """The loaded one comes first."""
        listed = (each.name for each in await self._node.models.listing())
        return list(dict.fromkeys(filter(None, (*self._used_names(), *listed))))

    async def name_of(self, wanted: str) -> str:
        """No name at all means the model in use. Never looks at a path."""
        if not wanted.strip():
            await self._node.loader.settle()
            if used := self._used_names():
                return used[0]
            raise NoSuchModelError("No model is loaded", "name one of those that /v1/models lists")
        wanted = next((name for alias, name in self._aliases.items() if same_name(alias, wanted)), wanted)
        used_name = next((each for each in self._used_names() if is_named(each, wanted)), None)
        return used_name or (await self._listed(wanted)).name

    async def answer(
        self,
        name: str,
        request: Generate,
        caller: str,
        take: Callable[[Token | Progress | Reading], object],
        stop: asyncio.Event,
        on_model: Callable[[str], object],
    ) -> Done:
        """A load takes the same turn as its reply, so it never cuts another reply short.

        No name means the model that is in use when the turn comes. `on_model` hears which it is.
        """
        node, ejections = self._node, self._node.loader.ejections
        async with node.replies.turns.taken(caller, stop) as is_ours:
            if not is_ours:
                return STOPPED
            await node.loader.settle()
            # Or a backlog would take back the memory that the user has just freed.
            if node.loader.ejections != ejections and not node.replies.model_name:
                raise UnloadedError
            on_model(name := name or await self.name_of(""))
            if node.replies.model_name != name:
                await self._load(name)
            try:
                return await node.replies.write(replace(request, scope=f"caller {caller}"), take, stop)
            finally:
                # A window shows a recovery until the model is back or a reply is over.
                if not node.loader.held and not node.chat.is_replying:
                    node.chat.show(node.chat.conversation)

    async def restore(self, on_problem: Callable[[str], object]) -> None:
        """Goes back to the first plan, between two replies."""
        try:
            async with self._node.replies.turns.taken(OWNER, asyncio.Event()):
                await self._node.recovery.restore()
        except PacktrainError as error:
            on_problem(f"The first plan could not be had again. {error}")

    def _used_names(self) -> list[str]:
        return list(filter(None, (self._node.replies.model_name, *reversed(self._earlier))))

    async def _listed(self, name: str) -> ListedModel:
        models = self._node.models
        # Other computers are asked only if need be.
        for listing in (models.listing_here, models.listing):
            for each in await listing():
                if is_named(each.name, name) or is_named(each.reference, name):
                    return each
        raise NoSuchModelError(
            f"There is no model named '{plain_text(name)}'", "name one of those that /v1/models lists"
        )

    async def _load(self, name: str) -> None:
        """A model that does not fit leaves the loaded one as it is."""
        loader, experience = self._node.loader, self._node.experience
        if earlier := self._earlier.get(name):
            paths, placement = earlier.model.paths, experience.by_name(earlier.placement)
            model = await self._open(name, paths[0]) if paths else earlier.model
        else:
            listed = await self._listed(name)
            model = await (
                self._open(name, listed.path) if listed.path else self._node.models.open(listed.reference)
            )
            placement = self._placement or experience.last_choice(model.header)
        outlook = await loader.survey(model, placement)
        plan = await asyncio.to_thread(outlook.plan, placement)
        self._remember_loaded()
        await loader.load(outlook, plan, placement)

    def _remember_loaded(self) -> None:
        if wish := self._node.loader.wish:
            self._earlier.pop(wish.model.header.name, None)
            self._earlier[wish.model.header.name] = wish

    async def _open(self, name: str, path: str) -> Model:
        return await self._node.models.library.open(Path(path), name)
