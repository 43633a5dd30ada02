"""Text files that go with a message."""

import re
from pathlib import Path

from msgspec import Struct

from packtrain.errors import PacktrainError
from packtrain.units import MB, format_size

MAX_BYTES = MB


class Attachment(Struct, frozen=True):
    """A file's name and its text."""

    name: str
    text: str

    def as_markdown(self) -> str:
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", self.text))])
        return f"{self.name}:\n{fence}\n{self.text.rstrip()}\n{fence}"


def read_attachment(path: Path) -> Attachment:
    name = path.name.encode(errors="replace").decode()
    not_text = PacktrainError(f"{name} is not UTF-8 text", "attach text or code, saved as UTF-8")
    try:
        if not path.is_file():
            raise PacktrainError(f"{name} is not a file", "attach text or code files")
        if path.stat().st_size > MAX_BYTES:
            raise PacktrainError(f"{name} is over {format_size(MAX_BYTES)}", "attach a part of it")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise PacktrainError(f"Cannot read {name} ({error.strerror})", "check its permissions") from error
    except UnicodeDecodeError as error:
        raise not_text from error
    if "\0" in text:
        raise not_text
    return Attachment(name, text)
