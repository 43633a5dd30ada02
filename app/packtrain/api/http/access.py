"""Who may call: where the server listens, its key, and how a web page is told from a program."""

import hmac
import ipaddress
import re
import secrets
from collections.abc import Mapping

from packtrain.api.openai.errors import ApiError
from packtrain.errors import PacktrainError

_HOST = re.compile(r"(?:\[(.*)\]|([^:]*))(?::\d+)?")


def new_key() -> str:
    return f"pt-{secrets.token_urlsafe(24)}"


def check_key(key: str) -> None:
    if not re.fullmatch(r"[!-~]*", key):
        raise PacktrainError(
            "That key cannot be sent in a header", "use ASCII letters, digits and signs only"
        )


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower().removesuffix(".") == "localhost"


def check_caller(headers: Mapping[str, str], key: str) -> None:
    """Raises unless the caller is a program, not a web page, and has the key if there is one."""
    # A page cannot remove these. "none" is an address that the user typed.
    if "Origin" in headers or headers.get("Sec-Fetch-Site", "none") != "none":
        raise ApiError(
            403, "Web pages may not call this API; call it from a program.", code="forbidden_origin"
        )
    if key:
        scheme, _, given = headers.get("Authorization", "").partition(" ")
        is_right = hmac.compare_digest(given.strip().encode(errors="replace"), key.encode())
        if scheme.lower() != "bearer" or not is_right:
            message = "The API key is missing or wrong; send it as 'Authorization: Bearer KEY'."
            raise ApiError(401, message, code="invalid_api_key")
    # A page can point its own name at this computer, and then counts as the same site. It has no key, though.
    elif not ((host := _HOST.fullmatch(headers.get("Host", ""))) and is_loopback(host[1] or host[2] or "")):
        message = "Without a key this API answers only as localhost or 127.0.0.1; use one of those, or a key."
        raise ApiError(403, message, code="forbidden_host")
