"""Packtrain on one computer, as the front ends see it."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable
from typing import Self

from packtrain.models.library import Library
from packtrain.network.identity import Identity
from packtrain.network.link_speed import LinkSpeeds
from packtrain.node import doctor
from packtrain.node.chatting import Chatting
from packtrain.node.checkup.running import check_fully
from packtrain.node.downloads import Downloads
from packtrain.node.events import Emit, Event, LoadProgress
from packtrain.node.experience import Experience
from packtrain.node.history import History
from packtrain.node.loader import Loader
from packtrain.node.local_devices import LocalDevices
from packtrain.node.models import ModelFinder
from packtrain.node.pairings import Pairings
from packtrain.node.pool import Pool
from packtrain.node.recovery import Recovery
from packtrain.node.replies import Replies
from packtrain.node.servers import Servers
from packtrain.node.steering import Steering
from packtrain.node.surveyor import Surveyor
from packtrain.node.turns import OWNER
from packtrain.protocol.checkup import Outcome
from packtrain.protocol.framing import Progress
from packtrain.protocol.gate import ShareOptions
from packtrain.sharing.inventory import DeviceSpeeds
from packtrain.sharing.store import Store
from packtrain.storage.database import Database
from packtrain.storage.home import Home
from packtrain.storage.peers import Peers
from packtrain.storage.remembered import Remembered
from packtrain.storage.settings import Settings, change_settings, read_settings

log = logging.getLogger(__name__)


def _never_raising(listener: Emit) -> Emit:
    """A listener's failure would otherwise end whichever load, reply or link had the news."""

    def emit(event: Event) -> None:
        try:
            listener(event)
        except Exception:
            log.exception("A listener failed on %s", type(event).__name__)

    return emit


class Node:
    """Use it on one event loop. Its parts' methods are the commands; they raise PacktrainError."""

    def __init__(self, home: Home, emit: Emit) -> None:
        self.home = home
        emit = _never_raising(emit)
        self._database = Database(home.database)
        self._remembered = Remembered(self._database)
        identity, peers = Identity.open(home.identity), Peers(self._database)
        links = LinkSpeeds(identity, self._remembered)
        self.store = Store(home, self._database)
        self.local = LocalDevices(DeviceSpeeds(home, self._remembered), emit)
        servers = Servers(self._database, links)
        self.pool = Pool(identity, peers, servers, self.local, lambda: self.settings().name, emit)
        self.pairings = Pairings(identity, self._database, self.pool)
        self.sharing = Steering(home, identity, emit)
        self.models = ModelFinder(
            home, Library(home, self._database), self.pool, lambda each: emit(LoadProgress(each))
        )
        self.experience = Experience(self._remembered, peers, links)
        surveyor = Surveyor(self.local, self.pool, links, self.experience, self.sharing, emit)
        self.loader = Loader(
            identity, self.models, self.local, self.pool, surveyor, self.experience, self.sharing, emit
        )
        self.downloads = Downloads(
            home,
            self.models.library,
            self._remembered,
            identity,
            self.pool,
            lambda: surveyor.sites_for_new_model(self.loader.model),
            emit,
        )
        self.recovery = Recovery(self.loader, emit)
        self.replies = Replies(self.loader, self.recovery)
        self.chat = Chatting(self.loader, self.replies, emit)
        self.history = History(self._database, self.chat, emit)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.recovery.close()
        await self.downloads.close()
        await asyncio.gather(self.loader.close(), self.sharing.close(), self.pool.close())
        await self.history.close()
        self._database.close()

    async def watch(self) -> None:
        """Starts the events that a window needs without asking: devices, computers and sharing."""
        await asyncio.gather(
            self.pool.watch(), self.local.refresh(), self.sharing.attach(), self.downloads.restore()
        )

    @contextlib.asynccontextmanager
    async def after_any_program(self) -> AsyncIterator[None]:
        """For the user's own load. It lets a program's reply end, unless that is waiting for a computer."""
        turns = self.replies.turns
        is_the_chats_turn = turns.holder == OWNER and self.chat.is_replying
        async with contextlib.AsyncExitStack() as stack:
            if turns.is_taken and self.loader.held and not is_the_chats_turn:
                self.loader.emit(LoadProgress(Progress("Waiting for a reply to another program to end", 0)))
                await stack.enter_async_context(turns.taken(OWNER, asyncio.Event()))
            yield

    async def examine(self) -> list[doctor.Finding]:
        return await doctor.examine(self.local, self.pool, self.sharing)

    async def check_fully(self, on_news: Callable[[Progress | Outcome], object]) -> bool:
        """Whether it got to its end. It uses nothing of this node's but room in its home folder."""
        names = [self.settings().name, *(each.name for each in self.pool.computers())]
        return await check_fully(self.home, names, on_news)

    def forget_speeds(self) -> None:
        """Devices and links are then measured again when they are next needed."""
        self._remembered.forget("speed ")

    def share_options(self) -> ShareOptions:
        """As the settings have them."""
        now = self.settings()
        return ShareOptions(now.name, cpu=now.share_cpu, memory=now.share_memory, threads=now.share_threads)

    async def limit_sharing(self, memory: int | None, threads: int | None) -> Settings:
        """Holds from now on, also for what is already lent."""
        settings = self.change_settings(share_memory=memory, share_threads=threads)
        if self.sharing.state:
            await self.sharing.set_limits(memory, threads)
        return settings

    async def renew_identity(self) -> None:
        """For a copied home folder. Sharing stops and pairings end; chats, models and settings stay."""
        async with self.sharing.stopped():
            self.pairings.renew_identity()

    async def tell_gate_the_name(self) -> None:
        if self.sharing.state:
            await self.sharing.set_name(self.settings().name)

    def settings(self) -> Settings:
        return read_settings(self._database)

    def change_settings(self, **changes: object) -> Settings:
        return change_settings(self._database, **changes)
