"""The starter model: small enough to prove a set-up in a minute."""

from pathlib import Path

from packtrain.models.hub import Arrived, GetStarter, Hub
from packtrain.protocol.framing import OnProgress, Progress
from packtrain.storage.home import Home

STARTER = "starter"
STARTER_NOTE = (
    "The starter model (SmolLM2 135M) is here to prove your set-up in a minute. "
    "It is tiny, so expect weak answers; use any GGUF for real work."
)


def starter_path(home: Home) -> Path:
    return home.models / "SmolLM2-135M-Instruct-Q8_0.gguf"


async def get_starter(home: Home, on_progress: OnProgress) -> Path:
    path = starter_path(home)
    if not path.exists():
        on_progress(Progress("Downloading the starter model", 0))
        await Hub(home).ask(GetStarter(str(path)), Arrived, on_progress)
    return path
