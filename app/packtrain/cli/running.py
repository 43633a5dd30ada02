"""Runs a command's coroutine on a node."""

import asyncio
import contextlib
import functools
import signal
import socket
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import click

from packtrain.cli.output import Output
from packtrain.errors import INTERRUPTED, PacktrainError
from packtrain.node.events import (
    ContextGrowing,
    Emit,
    Event,
    LoadProgress,
    MadeRoom,
    Recovering,
    SwitchBackFailed,
)
from packtrain.node.loading.model_state import Waiting
from packtrain.node.loading.recovery import PATIENCE_S
from packtrain.node.node import Node
from packtrain.storage.home import Home
from packtrain.system.tasks import call_from_thread


class Run:
    """What a command works with. It may replace `on_event` and `on_interrupt`."""

    def __init__(self, output: Output) -> None:
        home = Home.open()
        home.start_logging()
        self.output = output
        self.node = Node(home, self._emit)
        if warning := home.full_disk_warning():
            output.event("disk_full", message=warning)
            output.note(warning)
        self.node.manager.policy.patience_s = PATIENCE_S
        self.on_event: Emit = lambda event: None
        task = asyncio.current_task()
        assert task
        self.quit = task.cancel
        self.on_interrupt: Callable[[], object] = self.quit

    def _emit(self, event: Event) -> None:
        if isinstance(event, LoadProgress):
            self.output.progress(event.progress)
        self.on_event(event)


def show_recovery(output: Output, event: Event, *, can_answer: bool = False) -> None:
    if isinstance(event, Recovering) and event.problem:
        output.event("recovering", model=event.model, lost=event.lost, message=event.problem)
        output.note(f"[{event.problem} Loading the model again.]")
    elif isinstance(event, Waiting):
        output.event("waiting", message=str(event.reason))
        output.note(f"[{event.reason}{' Type yes to do that.' if event.proposal and can_answer else ''}]")
    elif isinstance(event, ContextGrowing):
        output.event("growing", model=event.model, before=event.from_tokens, context=event.to_tokens)
        output.note(f"[{event}]")
    elif isinstance(event, MadeRoom):
        output.event("made_room", model=event.model, newcomer=event.newcomer)
        output.note(f"[{event}]")
    elif isinstance(event, SwitchBackFailed):
        output.note(f"[{event.problem}]")


@contextlib.contextmanager
def _on_signals(interrupt: Callable[[], object], terminate: Callable[[], object]) -> Iterator[None]:
    before = {
        signal.SIGINT: signal.signal(signal.SIGINT, lambda *_: interrupt()),
        signal.SIGTERM: signal.signal(signal.SIGTERM, lambda *_: terminate()),
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


async def _wake_at_signals() -> None:
    """Without this, the handler of a signal that comes as the loop goes to sleep waits for other news."""
    reader, writer = socket.socketpair()
    with reader, writer:
        reader.setblocking(False)
        writer.setblocking(False)
        before = signal.set_wakeup_fd(writer.fileno())
        try:
            while True:
                await asyncio.get_running_loop().sock_recv(reader, 64)
        finally:
            signal.set_wakeup_fd(before)


def read_input(read: Callable[[], str]) -> str:
    """Reads standard input. That holds up the loop, so meanwhile a signal ends the command directly."""

    def end() -> None:
        raise asyncio.CancelledError

    try:
        with _on_signals(end, end):
            return read()
    except OSError as error:
        raise PacktrainError(
            f"Standard input cannot be read ({error.strerror})", "give it a file or a pipe"
        ) from error


def on_node(command: Callable[..., Awaitable[None]]) -> Callable[..., None]:
    """Makes a Click callback of a coroutine that takes a Run first."""

    async def run_it(output: Output, options: dict[str, Any]) -> None:
        run = Run(output)
        soon = functools.partial(call_from_thread, asyncio.get_running_loop())
        is_at_work = True

        def give_up() -> None:
            if is_at_work and not output.is_service:
                run.quit()

        # It ends with the loop.
        _waking = asyncio.create_task(_wake_at_signals())  # noqa: RUF006
        output.results.on_failure = lambda: soon(give_up)
        with _on_signals(lambda: soon(run.on_interrupt), lambda: soon(run.quit)):
            async with run.node:
                try:
                    await command(run, **options)
                finally:
                    is_at_work = False

    @click.option("--json", is_flag=True, expose_value=False, help="Print one JSON object a line.")
    @click.pass_obj
    @functools.wraps(command)
    def callback(output: Output, /, **options: Any) -> None:
        try:
            asyncio.run(run_it(output, options))
        except asyncio.CancelledError:
            raise SystemExit(INTERRUPTED) from None
        finally:
            output.end_line()

    return callback
