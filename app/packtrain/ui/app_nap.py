"""macOS slows an app whose window is hidden, and with it the children that serve its borrowers."""

import ctypes
from ctypes import c_char_p, c_uint64, c_void_p
from typing import Any

from packtrain.ui.state import State

# NSActivityUserInitiatedAllowingIdleSystemSleep. Whether the computer may sleep is decided elsewhere.
_ACTIVITY = 0x00EFFFFF


def is_working(state: State) -> bool:
    """Whether this computer shares, serves the HTTP API, downloads, loads, replies or checks itself."""
    is_loading = state.reloading or (state.load_draft and state.load_draft.activity)
    is_downloading = any(each.step for each in state.downloads)
    is_checking = state.full_check and state.full_check.progress
    is_replying = state.is_chat_busy or state.chats.is_any_writing
    return any((state.sharing, state.api_url, is_downloading, is_loading, is_checking, is_replying))


class AppNap:
    """Turns macOS's App Nap off while `is_working` holds."""

    def __init__(self) -> None:
        # Foundation brings the Objective-C runtime's functions with it.
        self._runtime = ctypes.CDLL("/System/Library/Frameworks/Foundation.framework/Foundation")
        self._activity: c_void_p | None = None

    def show_state(self, state: State) -> None:
        if is_working(state) == (self._activity is not None):
            return
        process = self._send(self._call("objc_getClass", c_char_p(b"NSProcessInfo")), b"processInfo")
        if self._activity is None:
            text = self._call("objc_getClass", c_char_p(b"NSString"))
            reason = self._send(text, b"stringWithUTF8String:", c_char_p(b"Running a language model"))
            begun = self._send(process, b"beginActivityWithOptions:reason:", c_uint64(_ACTIVITY), reason)
            self._activity = self._send(begun, b"retain")  # it would end with the autorelease pool
        else:
            self._send(process, b"endActivity:", self._activity)
            self._send(self._activity, b"release")
            self._activity = None

    def _send(self, receiver: c_void_p, selector: bytes, *arguments: Any) -> c_void_p:
        name = self._call("sel_registerName", c_char_p(selector))
        return self._call("objc_msgSend", receiver, name, *arguments)

    def _call(self, function: str, *arguments: Any) -> c_void_p:
        """On Apple silicon, objc_msgSend must be called with the method's exact prototype."""
        prototype = ctypes.CFUNCTYPE(c_void_p, *map(type, arguments))
        return c_void_p(prototype((function, self._runtime))(*arguments))
