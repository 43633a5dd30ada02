"""What Windows itself knows of its graphics adapters: the figures that Task Manager shows."""

import ctypes
import itertools
import sys
import uuid
from ctypes import byref, c_int64, c_long, c_size_t, c_uint32, c_void_p, c_wchar
from typing import Any

assert sys.platform == "win32"

_FACTORY_1 = uuid.UUID("770aae78-f26f-4dba-a829-253c83d1b387")
# Places in the method tables of IUnknown, IDXGIAdapter1 and IDXGIFactory1.
_RELEASE, _GET_DESC_1, _ENUM_ADAPTERS_1 = 2, 10, 12
_PDH_FMT_LARGE = 0x400


class Adapter(ctypes.Structure):
    """DXGI_ADAPTER_DESC1."""

    _fields_ = (
        ("description", c_wchar * 128),
        ("ids", c_uint32 * 4),
        ("dedicated_bytes", c_size_t),
        ("system_bytes", c_size_t * 2),
        ("luid_low", c_uint32),
        ("luid_high", c_uint32),
        ("flags", c_uint32),
    )


class _CounterValue(ctypes.Structure):
    _fields_ = (("status", c_uint32), ("value", c_int64))


def adapters() -> list[Adapter]:
    factory, adapter, found = c_void_p(), c_void_p(), list[Adapter]()
    if ctypes.windll.dxgi.CreateDXGIFactory1(_FACTORY_1.bytes_le, byref(factory)):
        return found
    for index in itertools.count():
        if _call(factory, _ENUM_ADAPTERS_1, c_void_p(index), byref(adapter)):
            break
        if not _call(adapter, _GET_DESC_1, byref(described := Adapter())):
            found.append(described)
        _call(adapter, _RELEASE)
    _call(factory, _RELEASE)
    return found


def dedicated_usage(adapter: Adapter) -> int | None:
    """Bytes that all processes hold. None if the performance counter cannot be read."""
    pdh, query, counter, reading = ctypes.windll.pdh, c_void_p(), c_void_p(), _CounterValue()
    instance = f"luid_0x{adapter.luid_high:08X}_0x{adapter.luid_low:08X}_phys_0"
    if pdh.PdhOpenQueryW(None, None, byref(query)):
        return None
    failed = (
        pdh.PdhAddEnglishCounterW(
            query, rf"\GPU Adapter Memory({instance})\Dedicated Usage", None, byref(counter)
        )
        or pdh.PdhCollectQueryData(query)
        or pdh.PdhGetFormattedCounterValue(counter, _PDH_FMT_LARGE, None, byref(reading))
    )
    pdh.PdhCloseQuery(query)
    return None if failed else int(reading.value)


def _call(interface: c_void_p, place: int, *arguments: Any) -> int:
    """Calls a COM method. Zero is success."""
    method = ctypes.WINFUNCTYPE(c_long, *[c_void_p] * len(arguments))(place, "method")
    return int(method(interface, *arguments))
