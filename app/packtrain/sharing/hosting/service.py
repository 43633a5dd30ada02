"""Loading a model here for a borrower, so that only text crosses its link."""

import asyncio
import contextlib
import logging
import secrets
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from packtrain.errors import PacktrainError, ProtocolError
from packtrain.network.links import UnreachableError, connect_blocking, keep_pinging
from packtrain.planning.advice import describe
from packtrain.planning.search.request import no_room_to_run
from packtrain.planning.values.names import clean_model_name
from packtrain.planning.values.plan import Plan
from packtrain.processes.channel import Channel, SocketChannel
from packtrain.processes.child import ChildDiedError
from packtrain.processes.runner_session import child_runner
from packtrain.protocol.content import FetchModel, Manifest, Transfer
from packtrain.protocol.framing import OnProgress, Progress, sanitised_text
from packtrain.protocol.gate import HEARTBEAT_S, SILENCE_LIMIT_S, Contact, Heartbeat, Reserve, Service
from packtrain.protocol.hosting import Eject, HostModel, Running, SupplyNeeded
from packtrain.protocol.runner import Load, Request, Stop
from packtrain.sharing.context import GateContext
from packtrain.sharing.hosting.catalogue import listed_model
from packtrain.sharing.hosting.hosted_model import HostedModel
from packtrain.sharing.memory.ledger import Account
from packtrain.storage.peers import Peer
from packtrain.store.chunk_receiver import ChunkReceiver, open_receiver
from packtrain.system.machine import ResidentMemory, default_threads
from packtrain.system.tasks import Background, first_of, in_steps, start_thread

log = logging.getLogger(__name__)

# The holder reports its progress all the while that it hashes.
HOLDER_SILENCE_LIMIT_S = 30.0


class HostingService:
    """The models that run here for borrowers: it loads them, or attaches a program to one."""

    def __init__(self, gate: GateContext, background: Background) -> None:
        self._gate = gate
        self._background = background
        self._models: list[HostedModel] = []
        # A borrower's second program waits for the first one's load, and then attaches to it.
        self._locks: dict[bytes, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._awaiting_supply: dict[bytes, tuple[bytes, ChunkReceiver]] = {}

    def models_of(self, borrower: bytes) -> list[HostedModel]:
        self._models = [each for each in self._models if not each.ending]
        return [each for each in self._models if each.borrower == borrower]

    async def serve(self, channel: Channel, borrower: Peer, request: HostModel) -> None:
        """Loads the model or finds it loaded, and then serves that program's requests."""
        requests: asyncio.Queue[Request | Stop | Eject] = asyncio.Queue()

        async def hear() -> None:
            while True:
                async with asyncio.timeout(SILENCE_LIMIT_S):
                    message = await channel.receive(Heartbeat | Request | Stop | Eject)
                if not isinstance(message, Heartbeat):
                    requests.put_nowait(message)

        async def beat() -> None:
            while True:
                channel.send(Heartbeat())
                await asyncio.sleep(4 * HEARTBEAT_S)

        async def host() -> None:
            self._gate.check_engine(borrower, request.engine_version)
            async with self._locks[borrower.certificate]:
                model = await self._find_or_load(channel, borrower, request)
            await model.serve(channel, requests)

        await first_of(host(), hear(), beat())

    def serve_supply(self, link: SocketChannel, borrower: bytes, token: bytes) -> None:
        """Fetches the weights that are lacking, on the link's own thread, until the load ends."""
        expected, receiver = self._awaiting_supply.get(token, (None, None))
        if not receiver or expected != borrower or not self._awaiting_supply.pop(token, None):
            raise ProtocolError("no such load")
        receiver.pull(link)

    async def _find_or_load(self, channel: Channel, borrower: Peer, request: HostModel) -> HostedModel:
        holder = request.holder and self._gate.lender(request.holder, borrower.certificate)
        with contextlib.ExitStack() as supplying:
            manifest, holder_link = await self._identify(request, holder, channel.send)
            unless_pulled = supplying.enter_context(contextlib.ExitStack())
            if holder_link:
                unless_pulled.callback(holder_link.close)
            for model in self.models_of(borrower.certificate):
                if model.running.content_id == manifest.id and model.running.plan.loads_like(request.plan):
                    log.info("%s attached to %s", borrower.name, model.running.name)
                    channel.send(replace(model.loaded, transfers=(), was_running=True))
                    return model
                if model.running.content_id == manifest.id and model.account.parked:
                    await model.eject()

            def open_supply(receiver: ChunkReceiver) -> None:
                if holder_link:
                    unless_pulled.pop_all()
                    start_thread(_pull_and_close, receiver, holder_link)
                elif request.manifest:
                    token = secrets.token_bytes(16)
                    self._awaiting_supply[token] = (borrower.certificate, receiver)
                    supplying.callback(self._awaiting_supply.pop, token, None)
                    channel.send(SupplyNeeded(token))
                else:
                    receiver.fail(
                        PacktrainError(f"The model's file on {self._gate.name} is damaged", "get it again")
                    )

            work = [self._load(borrower, request, manifest, open_supply, channel.send)]
            if holder:
                work.append(keep_pinging(self._gate.identity, holder))
            model = await first_of(*work)
        channel.send(model.loaded)
        return model

    async def _identify(
        self, request: HostModel, holder: Contact | None, report: OnProgress
    ) -> tuple[Manifest, SocketChannel | None]:
        if request.manifest:
            return request.manifest, None
        if holder:
            loop = asyncio.get_running_loop()
            return await asyncio.to_thread(
                self._ask_holder,
                holder,
                request.header.name,
                lambda progress: loop.call_soon_threadsafe(report, progress),
            )
        model = await listed_model(self._gate, request.header.name)
        return await self._gate.library.manifest(model.paths, report), None

    def _ask_holder(self, holder: Contact, name: str, report: OnProgress) -> tuple[Manifest, SocketChannel]:
        with contextlib.ExitStack() as on_failure:
            link = on_failure.enter_context(
                contextlib.closing(connect_blocking(self._gate.identity, holder, Service.BULK))
            )
            try:
                link.socket.settimeout(HOLDER_SILENCE_LIMIT_S)
                link.send(FetchModel(name))
                while isinstance(answer := link.receive(Progress | Manifest), Progress):
                    report(answer)
            except OSError as error:
                raise UnreachableError(holder.name) from error
            on_failure.pop_all()
            return answer, link

    async def _load(
        self,
        borrower: Peer,
        request: HostModel,
        manifest: Manifest,
        open_supply: Callable[[ChunkReceiver], None],
        report: OnProgress,
    ) -> HostedModel:
        gate, plan, name = self._gate, request.plan, clean_model_name(request.header.name)
        here = plan.layout.runs_on
        if manifest.sizes != request.header.sizes:
            raise PacktrainError("The model's file has changed", "load it again")
        lenders = tuple(gate.lender(each, borrower.certificate) for each in request.lenders)
        await gate.measure()
        self._check_devices(plan)
        log.info("Loading %s for %s: %s", name, borrower.name, sanitised_text(describe(plan)))
        async with contextlib.AsyncExitStack() as resources:
            account = resources.enter_context(
                gate.ledger.opened(Account(borrower.name, runs_here=True, model=name))
            )
            await gate.ledger.reserve(account, plan.bytes_on(here))
            receiver = await resources.enter_async_context(
                open_receiver(gate.library, gate.store, manifest, name)
            )
            every = range(manifest.chunks.count)

            async def gather(chunks: Sequence[int], on_progress: Callable[[float], object]) -> None:
                try:
                    fits = await in_steps(receiver.gather(chunks), on_progress)
                except OSError as error:
                    sender = request.holder.name if request.holder else borrower.name
                    raise UnreachableError(sender) from error
                if not fits:
                    raise self._no_room(manifest)

            async def reserve(needs: Reserve) -> None:
                if needs.pid:
                    account.ram, account.allocated = ResidentMemory(needs.pid), Counter(needs.allocated)
                else:
                    await gate.ledger.reserve(account, needs.bytes_by_device)

            async def wait_for_files() -> Manifest | None:
                await gather(every, lambda done: report(Progress(f"Sending the model to {here}", done)))
                return manifest if lenders else None

            async def load() -> HostedModel:
                checking = f"Checking the model on {here}"
                paths = await in_steps(receiver.check_whole(), lambda done: report(Progress(checking, done)))
                if not paths:
                    raise self._no_room(manifest)
                # Lenders' weights come from these paths, so this supply is over once the runner may go on.
                if receiver.missing(every):
                    open_supply(receiver)
                await gather(_header_chunks(request, manifest), lambda done: None)
                load = Load(
                    paths,
                    replace(request.header, file_id=receiver.own_file_id, content_id=manifest.id),
                    self._within_limits(plan),
                    lenders,
                    cache=gate.caches.limits(),
                )
                runner = await resources.enter_async_context(
                    child_runner(load, reserve, wait_for_files, report)
                )
                await resources.enter_async_context(gate.caches.keeping(runner))
                receiver.close()
                transfers = (
                    Transfer(here, receiver.received_bytes, receiver.receiving_s),
                    *runner.loaded.transfers,
                )
                runner.loaded = replace(runner.loaded, transfers=transfers, content_id=manifest.id)
                return HostedModel(
                    gate, borrower.certificate, Running(name, manifest.id, plan), account, runner
                )

            try:
                model = await first_of(load(), account.recalled())
            except ChildDiedError:
                gate.speeds.suspect(plan.bytes_on(here))
                raise
            log.info("Loaded %s for %s", name, borrower.name)
            self._models.append(model)
            self._background.start(model.run(resources.pop_all()))
            return model

    def _check_devices(self, plan: Plan) -> None:
        """The runner may use a little of a CPU that is not on offer, but not put layers on it."""
        layout = plan.layout
        for device in layout.devices_with_layers:
            if device.node == layout.runs_on and device.name not in self._gate.ledger.offered:
                raise PacktrainError(
                    f"{device.id} is not shared", f"choose from {', '.join(self._gate.ledger.offered)}"
                )

    def _within_limits(self, plan: Plan) -> Plan:
        tuning = plan.options.tuning
        most = self._gate.ledger.options.threads or default_threads()
        tuning = replace(
            tuning, threads=min(tuning.threads, most), prompt_threads=min(tuning.prompt_threads, most)
        )
        return replace(plan, options=replace(plan.options, tuning=tuning))

    def _no_room(self, manifest: Manifest) -> PacktrainError:
        return PacktrainError(no_room_to_run(self._gate.name, sum(manifest.sizes)))


def _pull_and_close(receiver: ChunkReceiver, link: SocketChannel) -> None:
    """Closing waits for a read that is under way, so it must not be left to the event loop."""
    with contextlib.closing(link):
        receiver.pull(link)


def _header_chunks(request: HostModel, manifest: Manifest) -> list[int]:
    """All that a dry run reads."""
    tensors = request.header.profile.tensors
    ends = [
        min((each.offset for each in tensors if each.part == part), default=size)
        for part, size in enumerate(manifest.sizes)
    ]
    return [index for part, end in enumerate(ends) for index in manifest.chunks.covering(part, 0, end)]
