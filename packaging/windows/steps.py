"""The steps of the Windows installer and uninstaller that NSIS cannot do safely. They run elevated."""

# ruff: noqa: E402
import sys

assert sys.platform == "win32"  # type checkers for other systems stop here

import _winapi
import contextlib
import ctypes
import os
import shutil
import winreg
from ctypes import wintypes
from pathlib import Path

import psutil

from packtrain.processes.roles import CHILD_FLAG
from packtrain.system.autostart import RUN_KEY, RUN_VALUE
from packtrain.system.installed import WINDOWS_COMMAND, WINDOWS_WINDOW

QUIT_DEADLINE_S, KILL_DEADLINE_S = 20, 5

_ENVIRONMENT = r"SYSTEM\CurrentControlSet\Control\Session Manager\Environment"
_WM_QUIT, _QUERY_LIMITED_INFORMATION = 0x12, 0x1000


def run_step(arguments: list[str]) -> None:
    folder = Path(sys.executable).parent
    match arguments:
        case ["add"]:
            _set_on_path(folder, wanted=True)
        case ["close"]:
            _close_programs(folder)
        case ["remove"]:
            _set_on_path(folder, wanted=False)
            _remove_starts_at_login(folder)
        case ["erase", home] if Path(home).name == "packtrain":
            # Unlike NSIS, this does not follow a junction into the user's other folders.
            shutil.rmtree(home)
        case _:
            sys.exit("This is for the installer's own use.")


def _set_on_path(folder: Path, *, wanted: bool) -> None:
    """NSIS would cut a PATH of more than 1,024 characters short."""
    access = winreg.KEY_QUERY_VALUE | winreg.KEY_SET_VALUE
    with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, _ENVIRONMENT, access=access) as key:
        path, kind = winreg.QueryValueEx(key, "Path")
        others = [each for each in path.split(";") if Path(each) != folder]
        winreg.SetValueEx(key, "Path", 0, kind, ";".join([*others, str(folder)] if wanted else others))


def _remove_starts_at_login(folder: Path) -> None:
    """For everybody who is logged in, since the account that approved the uninstaller may be another."""
    accounts = winreg.QueryInfoKey(winreg.HKEY_USERS)[0]
    for account in [winreg.EnumKey(winreg.HKEY_USERS, index) for index in range(accounts)]:
        with (
            contextlib.suppress(OSError),
            winreg.OpenKey(winreg.HKEY_USERS, rf"{account}\{RUN_KEY}", access=winreg.KEY_ALL_ACCESS) as key,
        ):
            command = str(winreg.QueryValueEx(key, RUN_VALUE)[0]).lstrip('"')
            if os.path.normcase(command).startswith(os.path.normcase(folder) + os.sep):
                winreg.DeleteValue(key, RUN_VALUE)


def _close_programs(folder: Path) -> None:
    """Windows save their state and quit. Commands are killed, and their children then end by themselves."""
    psutil.wait_procs(_ask_to_quit(_running_from(folder)), QUIT_DEADLINE_S)
    for spares_children in (True, False):
        running = _running_from(folder)
        for process in running:
            with contextlib.suppress(psutil.Error):
                if not (spares_children and CHILD_FLAG in process.cmdline()):
                    process.kill()
        psutil.wait_procs(running, KILL_DEADLINE_S)


def _running_from(folder: Path) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(OSError):
            program = _program_of(process.pid)
            is_ours = program.name.lower() in (WINDOWS_COMMAND, WINDOWS_WINDOW)
            if is_ours and process.pid != os.getpid() and program.parent.samefile(folder):
                found.append(process)
    return found


def _program_of(pid: int) -> Path:
    """Unlike psutil's path, this one can be opened also where the volume has no drive letter."""
    name = ctypes.create_unicode_buffer(32768)
    process = _winapi.OpenProcess(_QUERY_LIMITED_INFORMATION, False, pid)
    ctypes.windll.kernel32.QueryFullProcessImageNameW(
        wintypes.HANDLE(process), 0, name, ctypes.byref(wintypes.DWORD(len(name)))
    )
    _winapi.CloseHandle(process)
    return Path(name.value)


def _ask_to_quit(processes: list[psutil.Process]) -> list[psutil.Process]:
    """Returns those that were asked. Merely closing a window would leave one that shares in the tray."""
    user32, asked = ctypes.windll.user32, set[int]()

    def visit(window: int, _: int) -> bool:
        owner, kind = wintypes.DWORD(), ctypes.create_unicode_buffer(8)
        thread = user32.GetWindowThreadProcessId(wintypes.HWND(window), ctypes.byref(owner))
        user32.GetClassNameW(wintypes.HWND(window), kind, len(kind))
        # A console's window also claims to belong to the command in it.
        if kind.value.startswith("Qt") and owner.value in {each.pid for each in processes} - asked:
            user32.PostThreadMessageW(thread, _WM_QUIT, wintypes.WPARAM(), wintypes.LPARAM())
            asked.add(owner.value)
        return True

    user32.EnumWindows(ctypes.WINFUNCTYPE(wintypes.BOOL, wintypes.HWND, wintypes.LPARAM)(visit), None)
    return [each for each in processes if each.pid in asked]
