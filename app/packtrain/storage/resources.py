"""The files that come with Packtrain: icons, the style sheet and the catalogue."""

import functools
from pathlib import Path

import packtrain

_PACKAGE = Path(packtrain.__file__).parent
# A wheel carries them inside the package; a checkout keeps them at its root.
RESOURCES = _PACKAGE / "resources" if (_PACKAGE / "resources").is_dir() else _PACKAGE.parents[1] / "resources"


@functools.cache
def read_resource(name: str) -> str:
    return (RESOURCES / name).read_text(encoding="utf-8")
