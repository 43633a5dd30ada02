"""Stock rpc-servers. One that was only heard of is listed, but never contacted until the user picks it."""

import asyncio
from collections.abc import Collection

from msgspec.structs import replace

from packtrain.errors import PacktrainError
from packtrain.network.link_speed import LinkSpeeds
from packtrain.network.stock.link import ServerAnnouncement, parse_server
from packtrain.node.computers.stock_server import StockServer
from packtrain.node.events import Computer
from packtrain.planning.values.names import same_name
from packtrain.storage.database import Database
from packtrain.storage.remembered import Remembered
from packtrain.storage.settings import add_to_setting, read_settings, remove_from_setting

MAX_HEARD = 64


class StockServers:
    """The stock servers that were added, picked once or heard of. Each is named HOST:PORT."""

    def __init__(self, database: Database, links: LinkSpeeds) -> None:
        self._database = database
        self._links = links
        self._known: dict[str, StockServer] = {}
        self._heard: dict[str, ServerAnnouncement] = {}

    def added(self) -> tuple[str, ...]:
        """The added ones' names, from the database, where other processes add and remove too."""
        return read_settings(self._database).rpc_servers

    def get(self, name: str) -> StockServer:
        if name not in self._known:
            self._known[name] = StockServer(parse_server(name), Remembered(self._database), self._links)
        return self._known[name]

    async def refresh(
        self, also: Collection[str] = (), only: Collection[str] | None = None
    ) -> list[StockServer]:
        """Greets the added ones and those picked just this once, or `only` some of them. Returns those."""
        asked = [
            self.get(name)
            for name in dict.fromkeys((*self.added(), *also))
            if only is None or any(same_name(name, each) for each in only)
        ]
        await asyncio.gather(*(each.greet() for each in asked))
        return asked

    async def add(self, address: str) -> StockServer:
        """Greets a server, and remembers it if it can be used."""
        server = self.get(str(parse_server(address)))
        server.failures.clear()
        await server.greet()
        if server.problem:
            raise server.problem
        add_to_setting(self._database, "rpc_servers", server.name)
        return server

    def remove(self, address: str) -> str:
        name = str(parse_server(address))
        added = remove_from_setting(self._database, "rpc_servers", name)
        if name not in added:
            remedy = f"choose from {', '.join(added)}" if added else "there is nothing to do"
            raise PacktrainError(f"No server at {name} has been added", remedy)
        return name

    def note(self, source: str, announcement: ServerAnnouncement | None) -> None:
        self._heard.pop(source, None)
        if announcement:
            self._heard[source] = announcement
            if len(self._heard) > MAX_HEARD:
                del self._heard[next(iter(self._heard))]

    def computers(self, also: Collection[str] = ()) -> list[Computer]:
        picked = dict.fromkeys((*self.added(), *also))
        heard = {str(each.address): each.name for each in self._heard.values()}

        def describe(name: str) -> Computer:
            listed = Computer(
                name, name, (parse_server(name),), is_server=True, announced_as=heard.get(name, "")
            )
            if name not in picked:
                return listed
            server = self.get(name)
            return replace(
                listed,
                lends=True,
                devices=server.shown_devices,
                round_trip_s=server.round_trip_s,
                problem=str(server.problem or " ".join(server.failures.values())),
            )

        return [describe(name) for name in (*picked, *sorted(heard.keys() - picked.keys()))]
