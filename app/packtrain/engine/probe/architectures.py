"""Which architectures the engine knows. It exports no list, so it is shown an empty model."""

import logging

import gguf

from packtrain.engine.native.log import engine_errors_explained
from packtrain.engine.native.model import EngineModel
from packtrain.errors import PacktrainError
from packtrain.storage.disk import scratch_folder


def is_known(architecture: str) -> bool:
    logging.disable(logging.WARNING)  # the load is meant to fail
    with scratch_folder() as folder:
        path = folder / "empty.gguf"
        writer = gguf.GGUFWriter(path, architecture)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        writer.close()
        try:
            with engine_errors_explained("It does not load"):
                EngineModel(str(path), devices=[], dry=True)
        except PacktrainError as error:
            return "unknown model architecture" not in str(error)
    return True
