"""Sharing computers that were heard on the network or added by address. Nothing here is trusted."""

import asyncio
import contextlib
import logging
from collections.abc import Callable

from packtrain.network.addresses import announced_hosts, current_hosts, hosts_changed
from packtrain.network.firewall import find_obstacle
from packtrain.network.links import answers
from packtrain.network.stock.link import ServerAnnouncement
from packtrain.protocol.gate import Address, Announcement
from packtrain.system.tasks import Background, first_of

log = logging.getLogger(__name__)

LOOK_EVERY_S = 4.5
# Everything that is sharing answers within this time.
DISCOVERY_S = 2.0
MAX_ANNOUNCEMENTS = 256
MAX_ROUTES = 16
# Anyone can announce, and must not use up this process's sockets that way.
MAX_LOOKS_AT_ONCE = 64
# On Windows, each look for an obstacle starts PowerShell.
FIRST_OBSTACLE_LOOK_S, LAST_OBSTACLE_LOOK_S = 2.0, 60.0


class Neighbours:
    """Listens for announcements, and knows at which addresses each sharing computer was heard."""

    def __init__(
        self,
        own_fingerprint: Callable[[], str],
        on_change: Callable[[], None],
        on_server: Callable[[str, ServerAnnouncement | None], None],
    ) -> None:
        self.hears_itself = False
        self.own_hosts: list[str] = []
        self._own_fingerprint = own_fingerprint
        self._on_change = on_change
        self._on_server = on_server
        self._by_source: dict[str, Announcement] = {}
        self._changed = asyncio.Event()
        self._unblocked = asyncio.Event()
        self._background = Background()
        self._all_heard_at: float | None = None
        # Sources whose gate did not answer when it was last tried.
        self._silent: set[str] = set()

    async def listen(self) -> None:
        if self._all_heard_at is None:
            announced_hosts()  # which raises if the chosen interfaces are wrong
            self._all_heard_at = asyncio.get_running_loop().time() + DISCOVERY_S
            self._background.start(self._browse())
            self._background.start(self._notice_the_gone())

    async def listen_until(self, heard: Callable[[], object], afresh: bool = False) -> None:
        """Also returns once all have had time to answer: since listening began, or `afresh` from now."""
        await self.listen()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(DISCOVERY_S) if afresh else asyncio.timeout_at(self._all_heard_at):
                while not heard():
                    self._changed.clear()
                    await self._changed.wait()

    def note(self, source: str, announcement: Announcement | None) -> None:
        self._by_source.pop(source, None)
        self._silent.discard(source)
        if announcement and announcement.fingerprint == self._own_fingerprint():
            self.hears_itself = True
        elif announcement:
            self._by_source[source] = announcement
            if len(self._by_source) > MAX_ANNOUNCEMENTS:
                # Those that do not answer go first, the oldest first.
                dropped = max(self._by_source, key=self._silent.__contains__)
                del self._by_source[dropped]
                self._silent.discard(dropped)
        self.wake()
        self._on_change()

    def wake(self) -> None:
        """Has `listen_until` look at its condition again."""
        self._changed.set()

    def names(self) -> dict[str, str]:
        """By fingerprint, those that are there."""
        return {
            each.fingerprint: each.name
            for source, each in self._by_source.items()
            if source not in self._silent
        }

    def addresses(self, fingerprint: str) -> tuple[Address, ...]:
        announcements = [each for each in self._by_source.values() if each.fingerprint == fingerprint]
        return tuple(dict.fromkeys(address for each in announcements for address in each.addresses))[
            :MAX_ROUTES
        ]

    async def watch_for_obstacles(self, tell: Callable[[str], object]) -> None:
        """Tells why nobody can be heard, and an empty text once that is over. It then asks at once."""
        told = ""

        async def look(hosts: list[str]) -> None:
            nonlocal told
            pause_s = FIRST_OBSTACLE_LOOK_S
            while told or pause_s < LAST_OBSTACLE_LOOK_S:
                await asyncio.sleep(pause_s)
                pause_s = min(2 * pause_s, LAST_OBSTACLE_LOOK_S)
                if (obstacle := "" if self.names() else await find_obstacle(hosts)) != told:
                    tell(told := obstacle)
                    if not obstacle:
                        self._unblocked.set()

        while True:
            hosts = await current_hosts()
            looking = self._background.start(look(hosts))
            await hosts_changed(hosts)
            looking.cancel()

    async def close(self) -> None:
        await self._background.close()

    async def _browse(self) -> None:
        # Not at the top: a command that reaches its computers at once never needs zeroconf.
        from packtrain.network.discovery import browsing

        while True:
            hosts = self.own_hosts = await current_hosts()
            self._unblocked.clear()
            try:
                async with browsing(hosts, self.note, self._on_server):
                    await first_of(hosts_changed(hosts), self._unblocked.wait())
            except OSError as error:
                log.warning("Cannot look for computers on %s: %s", hosts, error)
                await hosts_changed(hosts)

    async def _notice_the_gone(self) -> None:
        """A computer that loses power says no goodbye, and mDNS would list it for an hour."""

        sockets = asyncio.Semaphore(MAX_LOOKS_AT_ONCE)

        async def knock(address: Address) -> bool:
            async with sockets:
                return await answers(address)

        async def look(source: str, announcement: Announcement) -> None:
            is_there = any(await asyncio.gather(*map(knock, announcement.addresses)))
            if self._by_source.get(source) is announcement and is_there == (source in self._silent):
                self._silent ^= {source}
                self._on_change()

        while True:
            await asyncio.gather(
                asyncio.sleep(LOOK_EVERY_S), *(look(*each) for each in self._by_source.items())
            )
