"""The encrypted file that holds one entry of the prompt cache.

    mark and version | salt | size of the label | label | data, in pieces

The label and each piece are sealed with AES-256-GCM, under a key for that one file. It is derived from
the file's name too, so a file is valid under no other.
"""

import hmac
import io
import os
import struct
from pathlib import Path, PurePath
from typing import BinaryIO, NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from packtrain.storage.cache_entries import CacheEntry
from packtrain.units import MB

_MARK = b"PTCACHE1"
_SALT_BYTES = 16
_HEAD = struct.Struct(f"<{len(_MARK)}s{_SALT_BYTES}sI")
# Whether it is a checkpoint, and the size of its data. Its tokens follow.
_LABEL = struct.Struct("<?Q")
_MAX_LABEL_BYTES = MB
_TAG_BYTES = 16
# Small enough to stay in a processor's cache, and to let other threads run between two.
_PIECE_BYTES = MB // 2

# What reading a damaged, short or missing file raises.
UNREADABLE = (OSError, ValueError, InvalidTag, struct.error)


class _Opened(NamedTuple):
    cipher: AESGCM
    tokens: bytes
    is_checkpoint: bool
    data_bytes: int


class CacheCipher:
    """Names, writes and reads the files of one key and one model."""

    def __init__(self, cache_key: bytes, fingerprint: bytes) -> None:
        self._secret = hmac.digest(cache_key, _MARK + fingerprint, "sha256")

    def folder_after(self, parent: bytes) -> str:
        return self._derive(b"parent", parent).hex()[:24]

    def name_of(self, entry: CacheEntry) -> PurePath:
        folder = self.folder_after(entry.parent)
        name = self._derive(b"entry", folder.encode() + bytes([entry.is_checkpoint]) + entry.tokens)
        return PurePath(folder, name.hex()[:24])

    def write(self, file: BinaryIO, entry: CacheEntry, data: bytes) -> None:
        salt = os.urandom(_SALT_BYTES)
        cipher = self._cipher(self.name_of(entry), salt)
        label = cipher.encrypt(_nonce(0), _LABEL.pack(entry.is_checkpoint, len(data)) + entry.tokens, None)
        file.write(_HEAD.pack(_MARK, salt, len(label)) + label)
        plain, buffer = memoryview(data), memoryview(bytearray(_PIECE_BYTES + _TAG_BYTES))
        for number, start in enumerate(range(0, len(data), _PIECE_BYTES), start=1):
            piece = plain[start : start + _PIECE_BYTES]
            sealed = buffer[: len(piece) + _TAG_BYTES]
            cipher.encrypt_into(_nonce(number), piece, None, sealed)
            file.write(sealed)

    def read_entry(self, path: Path, parent: bytes) -> CacheEntry:
        with path.open("rb") as file:
            opened = self._open(path, file)
        return CacheEntry(parent, opened.tokens, opened.is_checkpoint)

    def read_data(self, path: Path) -> bytes:
        with path.open("rb") as file:
            opened = self._open(path, file)
            # The one buffer that can be filled in place and then handed over as bytes with no copy.
            data = io.BytesIO(bytes(opened.data_bytes))
            buffer = memoryview(bytearray(_PIECE_BYTES + _TAG_BYTES))
            with data.getbuffer() as plain:
                for number, start in enumerate(range(0, len(plain), _PIECE_BYTES), start=1):
                    with plain[start : start + _PIECE_BYTES] as piece:
                        sealed = buffer[: len(piece) + _TAG_BYTES]
                        file.readinto(sealed)
                        opened.cipher.decrypt_into(_nonce(number), sealed, None, piece)
        return data.getvalue()

    def _open(self, path: Path, file: BinaryIO) -> _Opened:
        mark, salt, label_bytes = _HEAD.unpack(file.read(_HEAD.size))
        if mark != _MARK or label_bytes > _MAX_LABEL_BYTES:
            raise ValueError("not an entry")
        cipher = self._cipher(path, salt)
        label = cipher.decrypt(_nonce(0), file.read(label_bytes), None)
        is_checkpoint, data_bytes = _LABEL.unpack_from(label)
        pieces = len(range(0, data_bytes, _PIECE_BYTES))
        if os.fstat(file.fileno()).st_size != file.tell() + data_bytes + pieces * _TAG_BYTES:
            raise ValueError("not whole")
        return _Opened(cipher, label[_LABEL.size :], is_checkpoint, data_bytes)

    def _cipher(self, path: PurePath, salt: bytes) -> AESGCM:
        return AESGCM(self._derive(b"file", salt + os.fsencode(path.parent.name + path.name)))

    def _derive(self, purpose: bytes, value: bytes) -> bytes:
        return hmac.digest(self._secret, purpose + b":" + value, "sha256")


def _nonce(number: int) -> bytes:
    return number.to_bytes(12)
