"""The one entry point: a child process, a command or the window.

Imports are late so that each loads only its own libraries, and plain so that PyInstaller sees them.
"""

import sys

from packtrain.errors import INTERRUPTED
from packtrain.processes.autostart import AT_LOGIN_FLAG
from packtrain.processes.roles import CHILD_FLAG, Role


def main() -> None:
    try:
        _run()
    except KeyboardInterrupt:
        # It came before the program was ready to hear it.
        sys.exit(INTERRUPTED)


def _run() -> None:
    match sys.argv[1:]:
        case []:
            from packtrain.ui.app import run_window

            run_window()
        case [flag] if flag == AT_LOGIN_FLAG:
            from packtrain.ui.app import run_window

            run_window(at_login=True)
        case [flag, role] if flag == CHILD_FLAG:
            run_child(Role(role))
        case _:
            from packtrain.cli.app import run_command

            run_command()


def run_child(role: Role) -> None:
    from packtrain.processes.parent import serve_parent

    with serve_parent() as parent:
        match role:
            case Role.CHECKUP:
                from packtrain.node.checkup.steps import run_checkup

                run_checkup(parent)
            case Role.GATE:
                from packtrain.sharing.gate import run_gate

                run_gate(parent)
            case Role.PROBE:
                from packtrain.engine.probe import run_probe

                run_probe(parent)
            case Role.RUNNER:
                from packtrain.engine.runner import run_runner

                run_runner(parent)
            case Role.HUB:
                from packtrain.models.hub_child import run_hub

                run_hub(parent)
            case Role.WORKER:
                from packtrain.engine.worker import run_worker

                run_worker(parent)
