"""A stock rpc-server that the user has picked, and what it said when it was last greeted."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

from msgspec.structs import replace

from packtrain.errors import FaultError, PacktrainError
from packtrain.network.link_speed import LinkSpeeds
from packtrain.network.stock.link import PROTOCOL, StockLink
from packtrain.planning.values.computers import Device, DeviceProfile, LinkProfile
from packtrain.planning.values.plan import Plan
from packtrain.processes.probe import measure_server_device
from packtrain.protocol.gate import Address
from packtrain.storage.remembered import Remembered


class StockServer:
    """A stock server in the pool. Like a Lender, it has a `name`, a `round_trip_s` and a `problem`."""

    def __init__(self, address: Address, remembered: Remembered, links: LinkSpeeds) -> None:
        self.address = address
        self.name = str(address)
        # As they were with no model of ours on them.
        self.devices: tuple[Device, ...] = ()
        self.round_trip_s: float | None = None
        self.problem: PacktrainError | None = None
        self._remembered = remembered
        self._links = links
        # It serves one connection at a time, and that goes for our own too.
        self._turn = asyncio.Lock()
        self._link = LinkProfile()
        self._held_for: Plan | None = None
        # By device id. Not remembered, since a new driver may mend it.
        self.failures: dict[str, str] = {}

    @property
    def is_held(self) -> bool:
        return self._held_for is not None

    @property
    def shown_devices(self) -> tuple[Device, ...]:
        """Its devices, less what our own model takes, since the server cannot be asked meanwhile."""
        taken = self._held_for.bytes_on(self.name) if self._held_for else {}
        return tuple(
            replace(each, free_bytes=max(0, each.free_bytes - taken.get(each.name, 0)))
            for each in self.devices
            if each.id not in self.failures
        )

    async def greet(self) -> None:
        """Asks for its devices, unless our runner holds it. A failure is kept in `problem`."""
        async with self._turn:
            if not self._held_for:
                try:
                    self.devices, self.round_trip_s = await asyncio.to_thread(self._greet)
                    self.problem = None
                except PacktrainError as error:
                    self.lose(error)

    async def measured(self, on_start: Callable[[Device], object]) -> tuple[tuple[Device, ...], LinkProfile]:
        """The devices that pass their check, with their speeds, and the link. Call `greet` first."""
        async with self._turn:
            try:
                if self.problem:
                    raise self.problem
                if not self._held_for:
                    self._link = await self._links.to(self.address, self.round_trip_s)
                    for device in self.devices:
                        await self._measure(device, on_start)
                profiles = {each: self._speed_of(each) for each in self.devices}
                if not any(profiles.values()):
                    raise PacktrainError(
                        " ".join(self.failures.values()) or "Eject the model, to measure again."
                    )
            except PacktrainError as error:
                self.lose(error)
                raise
        return tuple(replace(each, profile=speed) for each, speed in profiles.items() if speed), self._link

    @contextlib.asynccontextmanager
    async def held(self, plan: Plan) -> AsyncIterator[None]:
        """Keeps greetings away for as long as a runner with this plan lives."""
        async with self._turn:
            self._held_for = plan
        try:
            yield
        finally:
            self._held_for = None

    def lose(self, problem: PacktrainError) -> None:
        self.devices, self.round_trip_s, self.problem = (), None, problem

    def _greet(self) -> tuple[tuple[Device, ...], float]:
        with contextlib.closing(StockLink(self.address)) as link:
            return link.devices, link.round_trip_s

    def _speed_of(self, device: Device) -> DeviceProfile | None:
        return self._remembered.get(speed_key(device), DeviceProfile)

    async def _measure(self, device: Device, on_start: Callable[[Device], object]) -> None:
        if device.id in self.failures or self._speed_of(device):
            return
        on_start(device)
        try:
            self._remembered.put(speed_key(device), await measure_server_device(device))
        except PacktrainError as error:
            if isinstance(error, FaultError):
                raise
            self.failures[device.id] = str(error)


def speed_key(device: Device) -> str:
    """Where a device's speed is remembered. It has no name, so its size tells it from a replacement."""
    return f"speed server {PROTOCOL} {device.id} {device.total_bytes}"
