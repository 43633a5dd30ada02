"""What one caller can find out about another's text."""

import sys

import aiohttp
import pytest

from packtrain.api.http.listening import listening
from packtrain.api.http.server import api_server
from packtrain.node.replies.serving import Serving
from packtrain.planning.values.plan import Placement
from tests.support.nodes import greedy, load
from tests.support.random_models import write_random_model

SECRET = "The key is under the third flowerpot."


async def cached_tokens(url, host):
    """For a guess of the secret. Each loopback address stands for a computer."""
    body = {"messages": [{"role": "user", "content": SECRET}], "max_tokens": 1}
    async with (
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(local_addr=(host, 0))) as session,
        session.post(f"{url}/chat/completions", json=body) as response,
    ):
        return (await response.json())["usage"]["prompt_tokens_details"]["cached_tokens"]


@pytest.mark.skipif(sys.platform == "darwin", reason="it has only one loopback address")
async def test_a_context_is_reused_only_for_whoever_filled_it(node, tmp_path):
    await load(node, write_random_model(tmp_path / "Mule.gguf", layers=2))
    await node.chat.send(SECRET, greedy(1))
    with listening("127.0.0.1", 0, "") as place:
        async with api_server(Serving(node, Placement(threads=1)), place):
            assert await cached_tokens(place.url, "127.0.0.1") == 0
            assert await cached_tokens(place.url, "127.0.0.2") == 0
            assert await cached_tokens(place.url, "127.0.0.2") > 0
