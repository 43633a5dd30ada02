"""Downloads the starter model and converts it."""

import shutil
from pathlib import Path

from filelock import FileLock

from packtrain.errors import PacktrainError
from packtrain.models.convert import convert_smollm
from packtrain.models.hub_client import HubClient
from packtrain.models.repositories import HubFile, Variant
from packtrain.models.transfer import check_disk, transfer
from packtrain.protocol.framing import OnProgress, Progress
from packtrain.units import MB, format_size

SOURCE = Variant(
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "12fd25f77366fa6b3b4b768ec3050bf629380bac",
    (
        HubFile("config.json", 861, "8eb740e8bbe4cff95ea7b4588d17a2432deb16e8075bc5828ff7ba9be94d982a"),
        HubFile(
            "tokenizer.json", 2_104_556, "9ca9acddb6525a194ec8ac7a87f24fbba7232a9a15ffa1af0c1224fcd888e47c"
        ),
        HubFile(
            "tokenizer_config.json", 3_764, "4ec77d44f62efeb38d7e044a1db318f6a939438425312dfa333b8382dbad98df"
        ),
        HubFile(
            "model.safetensors",
            269_060_552,
            "5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c",
        ),
    ),
)
ROOM_TO_CONVERT = 190 * MB


def download_starter(client: HubClient, path: Path, on_progress: OnProgress) -> None:
    folder = path.with_suffix(".download")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if path.exists():
                return
            check_disk(SOURCE, folder, ROOM_TO_CONVERT)
            folder.mkdir(exist_ok=True)
            step = f"Downloading the starter model ({format_size(SOURCE.size_bytes)})"
            transfer(client, SOURCE, folder, ROOM_TO_CONVERT, step, on_progress)
            converted = folder / path.name
            convert_smollm(
                folder, converted, lambda done: on_progress(Progress("Converting it to GGUF", done))
            )
            converted.replace(path)
            shutil.rmtree(folder)
    except OSError as error:
        raise PacktrainError(f"Cannot write in {path.parent} ({error.strerror})", "check the disk") from error
