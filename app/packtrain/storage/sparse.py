"""Files whose unwritten parts take no room on the disk."""

import os
import sys
from pathlib import Path
from typing import IO


def make_sparse_file(path: Path, size: int) -> None:
    """Gives a file that size without taking room. It keeps what the file already has."""
    with path.open("ab") as file:
        if file.tell() != size:
            resize(file, size)


if sys.platform == "win32":

    def resize(file: IO[bytes], size: int) -> bool:
        """Windows would otherwise fill the file with zeros, as would Python's own truncate."""
        import ctypes
        import msvcrt

        set_sparse, kernel = 0x900C4, ctypes.windll.kernel32
        handle = ctypes.c_void_p(msvcrt.get_osfhandle(file.fileno()))
        is_sparse = kernel.DeviceIoControl(
            handle, set_sparse, None, 0, None, 0, ctypes.byref(ctypes.c_ulong()), None
        )
        if not (
            kernel.SetFilePointerEx(handle, ctypes.c_int64(size), None, 0) and kernel.SetEndOfFile(handle)
        ):
            raise ctypes.WinError()
        return bool(is_sparse)

else:

    def resize(file: IO[bytes], size: int) -> bool:
        """True if the file is sparse."""
        file.truncate(size)
        return os.fstat(file.fileno()).st_blocks * 512 < size
