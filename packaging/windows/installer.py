"""Wraps the frozen app in an NSIS installer."""

import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import icons
from PySide6.QtGui import QColor, QImage, QPainter
from windows import signing

from packtrain.system.installed import WINDOWS_COMMAND, WINDOWS_WINDOW

HERE = Path(__file__).resolve().parent
SMALLEST = ("SetCompressor /SOLID lzma",)


def build_installer(
    app_folder: Path, version: str, output_folder: Path, form: Sequence[str] = SMALLEST
) -> Path:
    """`form` holds the NSIS commands that choose the compressor and the target."""
    makensis = shutil.which("makensis")
    if not makensis:
        sys.exit("makensis is not on PATH; install NSIS 3.08 or newer.")
    app_folder = app_folder.resolve()
    output = output_folder.resolve() / f"Packtrain-{version}-windows-x64.exe"
    size = sum(each.stat().st_size for each in app_folder.rglob("*") if each.is_file())
    with tempfile.TemporaryDirectory() as scratch:
        lists, icon = Path(scratch, "lists.nsh"), Path(scratch, "packtrain.ico")
        lists.write_text(file_macros(app_folder), encoding="utf-8-sig")
        icon.write_bytes(icons.ico())
        defines = {
            "VERSION": version,
            "NUMERIC_VERSION": ".".join([*re.findall(r"\d+", version)[:3], "0", "0", "0"][:4]),
            "OUTPUT": output,
            "SIZE_KB": size // 1024,
            "ICON": icon,
            "MUI_WELCOMEFINISHPAGE_BITMAP": _draw_side_picture(Path(scratch, "side.bmp")),
            "COMMAND": WINDOWS_COMMAND,
            "WINDOW": WINDOWS_WINDOW,
            "LISTS": lists,
        }
        if signing.command():
            for file in (*app_folder.glob("*.exe"), *app_folder.glob("*/packtrain/engine/lib/*.dll")):
                signing.sign(file)
            defines["SIGN"] = f'"{sys.executable}" "{signing.__file__}"'
        options = [*(f"-D{name}={value}" for name, value in defines.items()), *(f"-X{each}" for each in form)]
        subprocess.run([makensis, "-V2", "-WX", *options, HERE / "packtrain.nsi"], check=True)
    return output


def file_macros(app_folder: Path) -> str:
    """Every file by name, so that the uninstaller deletes nothing that the user has put beside them."""
    paths = sorted(app_folder.rglob("*"))
    files, folders = [each for each in paths if each.is_file()], [each for each in paths if each.is_dir()]

    def installed(path: Path) -> str:
        return "\\".join(
            ("$INSTDIR", *(part.replace("$", "$$") for part in path.relative_to(app_folder).parts))
        )

    installing = [f'CreateDirectory "{installed(each)}"' for each in folders]
    installing += [f'File "/oname={installed(each)}" "{each}"' for each in files]
    deleting = [f'Delete "{installed(each)}"' for each in files]
    deleting += [f'RMDir "{installed(each)}"' for each in reversed(folders)]
    checking = [f'IfFileExists "{installed(each)}" ${{label}}' for each in files]
    return (
        _macro("InstallFiles", installing)
        + _macro("DeleteFiles", deleting)
        + _macro("JumpIfTaken label", checking)
    )


def _draw_side_picture(file: Path) -> Path:
    """At twice its usual size, for dense screens."""
    picture = QImage(328, 628, QImage.Format.Format_RGB888)
    picture.fill(QColor("#eeeefd"))
    with QPainter(picture) as painter:
        painter.drawImage(68, 72, QImage.fromData(icons.png(192)))
    picture.save(str(file))
    return file


def _macro(heading: str, lines: Iterable[str]) -> str:
    return "\n".join((f"!macro {heading}", *lines, "!macroend\n"))
