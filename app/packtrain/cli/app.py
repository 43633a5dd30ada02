import io
import sys

import click

from packtrain import __version__
from packtrain.cli.chat import chat
from packtrain.cli.computers import devices, introduce, pair, rpc, unpair
from packtrain.cli.doctor import doctor
from packtrain.cli.forward import forward
from packtrain.cli.housekeeping import eject, store
from packtrain.cli.models import models
from packtrain.cli.output import Output
from packtrain.cli.owner import pause, resume, status
from packtrain.cli.planning import bench, plan
from packtrain.cli.serve import serve
from packtrain.cli.share import share
from packtrain.errors import PacktrainError


@click.group(
    commands=[
        share,
        pair,
        unpair,
        introduce,
        rpc,
        status,
        pause,
        resume,
        devices,
        doctor,
        models,
        store,
        plan,
        chat,
        bench,
        serve,
        forward,
        eject,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "token_normalize_func": str.lower},
)
@click.version_option(__version__, message="packtrain %(version)s")
def packtrain() -> None:
    """Pool the computers on your network to run language models. With no command, opens the window."""


def run_command() -> None:
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")
    # Known before parsing, so that a mistake in the arguments is reported in JSON too.
    output = Output(as_json="--json" in map(str.lower, sys.argv))
    try:
        packtrain.main(prog_name="packtrain", obj=output, standalone_mode=False)
    except click.ClickException as error:
        output.error(_with_remedy(error))
        sys.exit(error.exit_code)
    except PacktrainError as error:
        output.error(str(error))
        sys.exit(1)


def _with_remedy(error: click.ClickException) -> str:
    message = error.format_message().rstrip(".")
    # A suggestion of what was meant is remedy enough.
    if message.endswith(("?", "?)")):
        return message
    command = error.ctx.command_path if isinstance(error, click.UsageError) and error.ctx else "packtrain"
    return f"{message}; see {command} --help."
