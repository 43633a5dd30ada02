"""A local server with the part of the Hugging Face API that Packtrain uses.

As on the real hub, a file's address redirects to another host: here, a second port.
"""

import contextlib
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

COMMIT = "c0ffee" * 6 + "0123"
TOKEN = "hf_SecretOfTheTests"


class Request(NamedTuple):
    is_for_bytes: bool
    path: str
    headers: dict


class LocalHub:
    def __init__(self):
        self.repositories = {}
        self.gated = set()
        self.requests = []
        self.honours_ranges = True
        self.damages = False
        # The next requests for files get these, each a status and headers. None drops the connection.
        self.mishaps = []
        # One transfer stops at this offset: it hangs until `released`, then drops the connection.
        self.stall_at = None
        self.released = threading.Event()
        self._servers = [ThreadingHTTPServer(("127.0.0.1", 0), _Handler) for _ in range(2)]
        self.endpoint, self.storage = (f"http://127.0.0.1:{each.server_port}" for each in self._servers)

    def __enter__(self):
        for server in self._servers:
            server.hub = self
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.released.set()
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def publish(self, repository, *paths):
        self.repositories[repository] = {path.name: path.read_bytes() for path in paths}

    @property
    def ranges(self):
        """Those asked for, each as its first and last offset."""
        asked = (each.headers["Range"] for each in self.requests if each.is_for_bytes)
        return [tuple(map(int, re.findall(r"\d+", each))) for each in asked]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, address = self.server.hub, urlsplit(self.path)
        path, query = unquote(address.path), parse_qs(address.query)
        hub.requests.append(Request(path.startswith("/bytes/"), self.path, dict(self.headers)))
        found = re.fullmatch(r"/(api/models/|bytes/)?([^/]+/[^/]+)/(?:revision|resolve)/[^/]+/?(.*)", path)
        if path == "/api/models":
            names = (each for each in hub.repositories if query["search"][0].lower() in each.lower())
            self._json([{"id": each, "downloads": 7, "likes": 1} for each in names])
        elif not found or found[2] not in hub.repositories:
            self._start(401, {"X-Error-Code": "RepoNotFound"})
        elif found[1] == "api/models/":
            siblings = [_sibling(*each, "blobs" in query) for each in hub.repositories[found[2]].items()]
            self._json({"id": found[2], "sha": COMMIT, "siblings": [{"rfilename": "README.md"}, *siblings]})
        elif hub.mishaps:
            if mishap := hub.mishaps.pop(0):
                self._start(*mishap)
        elif found[1] == "bytes/":
            with contextlib.suppress(ConnectionError):
                self._send_file(hub, hub.repositories[found[2]][found[3]])
        elif found[2] in hub.gated and self.headers["Authorization"] != f"Bearer {TOKEN}":
            self._start(401, {"X-Error-Code": "GatedRepo"})
        else:
            self._start(302, {"Location": f"{hub.storage}/bytes{self.path}"})

    def _send_file(self, hub, content):
        first, last = hub.ranges[-1] if hub.honours_ranges else (0, len(content) - 1)
        if hub.damages:
            content = content[:-1] + bytes([content[-1] ^ 1])
        ranged = {"Content-Range": f"bytes {first}-{last}/{len(content)}"} if hub.honours_ranges else {}
        self._start(206 if ranged else 200, {"Content-Length": last + 1 - first} | ranged)
        if hub.stall_at and first < hub.stall_at < last:
            end, hub.stall_at = hub.stall_at, None
            self.wfile.write(content[first:end])
            hub.released.wait()
        else:
            self.wfile.write(content[first : last + 1])

    def _json(self, value):
        self._start(200, {"Content-Type": "application/json"})
        self.wfile.write(json.dumps(value).encode())

    def _start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *_):
        pass


def _sibling(name, content, with_blobs):
    stored = {"size": len(content), "sha256": hashlib.sha256(content).hexdigest(), "pointerSize": 134}
    return {"rfilename": name} | ({"size": len(content), "lfs": stored} if with_blobs else {})
