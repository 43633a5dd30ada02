"""The HTTP API's routes, and replies as JSON or as a stream of events."""

import asyncio
import contextlib
import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable

from aiohttp import web
from aiohttp.typedefs import Handler

from packtrain.api.http.access import check_caller
from packtrain.api.http.listening import Listening
from packtrain.api.openai.errors import ApiError, as_api_error
from packtrain.api.openai.reply import ApiReply
from packtrain.api.openai.requests import ApiRequest, chat_request, completion_request
from packtrain.api.openai.responses import ChatBuilder, CompletionBuilder, Json, ResponseBuilder, listed_model
from packtrain.errors import PacktrainError
from packtrain.node.replies.serving import Serving
from packtrain.system.tasks import Background
from packtrain.units import MB, format_size

log = logging.getLogger(__name__)

MOST_BODY_BYTES = 8 * MB
SHUTDOWN_DEADLINE_S = 1.0
# It counts once the system's buffers are full, which takes thousands of tokens.
UNREAD_DEADLINE_S = 600.0

_ROUTES = "GET /v1/models, POST /v1/chat/completions or POST /v1/completions"
_TOO_LARGE = f"The request is over {format_size(MOST_BODY_BYTES)}; send less."


@contextlib.asynccontextmanager
async def api_server(serving: Serving, listening: Listening) -> AsyncIterator[None]:
    """Answers requests on those sockets for as long as it is held."""
    api = _Api(serving, listening.key)
    application = web.Application(middlewares=[api.guard], client_max_size=MOST_BODY_BYTES)
    application.router.add_get("/v1/models", api.models)
    application.router.add_get("/v1/models/{name:.+}", api.model)
    application.router.add_post("/v1/chat/completions", api.chat)
    application.router.add_post("/v1/completions", api.complete)
    runner = web.AppRunner(
        application, access_log=None, handler_cancellation=True, shutdown_timeout=SHUTDOWN_DEADLINE_S
    )
    await runner.setup()
    try:
        for each in listening.sockets:
            await web.SockSite(runner, each).start()
        yield
    finally:
        # First, so that callers hear why. Then again, for any that came meanwhile.
        await api.writing.close()
        await runner.cleanup()
        await api.writing.close()


class _Api:
    def __init__(self, serving: Serving, key: str) -> None:
        self.writing = Background()
        self._serving = serving
        self._key = key

    @web.middleware
    async def guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            check_caller(request.headers, self._key)
            return await handler(request)
        except web.HTTPRequestEntityTooLarge:
            failure = ApiError(413, _TOO_LARGE)
        except (web.HTTPNotFound, web.HTTPMethodNotAllowed) as error:
            failure = ApiError(error.status, f"There is no {request.method} {request.path}; use {_ROUTES}.")
        except Exception as error:
            failure = _explained(error)
        return web.json_response(failure.body, status=failure.status, headers=failure.headers)

    async def models(self, request: web.Request) -> web.Response:
        return web.json_response(
            {"object": "list", "data": list(map(self._listed, await self._serving.names()))}
        )

    async def model(self, request: web.Request) -> web.Response:
        return web.json_response(self._listed(await self._serving.name_of(request.match_info["name"])))

    async def chat(self, request: web.Request) -> web.StreamResponse:
        return await self._reply(request, chat_request(await _body(request)), ChatBuilder)

    async def complete(self, request: web.Request) -> web.StreamResponse:
        return await self._reply(request, completion_request(await _body(request)), CompletionBuilder)

    def _listed(self, name: str) -> Json:
        return listed_model(name, self._serving.status_of(name))

    async def _reply(
        self, request: web.Request, api_request: ApiRequest, kind: type[ResponseBuilder]
    ) -> web.StreamResponse:
        model = await self._serving.name_of(api_request.model) if api_request.model.strip() else ""
        reply, builder = ApiReply(api_request), kind()
        # A task of its own, so that hanging up does not undo a load that the next try would only repeat.
        self.writing.start(reply.write(self._serving, model, request.remote or "", builder.name_model))
        try:
            if api_request.stream:
                return await _stream(request, reply, builder, api_request.wants_usage)
            pieces = [each async for batch in reply.batches() for each in batch]
            return web.json_response(builder.whole(pieces, reply.finish_reason, reply.usage))
        except PacktrainError as error:
            raise as_api_error(error, kind.PROMPT_FIELD) from error
        finally:
            reply.stop.set()


async def _body(request: web.Request) -> bytes:
    # A page may post a form or plain text anywhere without asking, but not this.
    if request.content_type != "application/json":
        raise ApiError(415, "The body must be JSON; send it with 'Content-Type: application/json'.")
    if (request.content_length or 0) > MOST_BODY_BYTES:
        raise ApiError(413, _TOO_LARGE)
    try:
        return await request.read()
    except (web.RequestPayloadError, ConnectionError) as error:
        raise ApiError(400, "The body is damaged or incomplete; send it again.") from error


async def _stream(
    request: web.Request, reply: ApiReply, builder: ResponseBuilder, wants_usage: bool
) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "Cache-Control": "no-cache"})

    async def send(write: Callable[[bytes], Awaitable[None]], data: bytes) -> bool:
        """False if the caller has gone, or has stopped reading."""
        try:
            async with asyncio.timeout(UNREAD_DEADLINE_S):
                # No sooner, so that a refusal still has its own status.
                await response.prepare(request)
                await write(data)
        except OSError:
            if request.transport:
                request.transport.abort()
            return False
        return True

    try:
        async for pieces in reply.batches():
            if not await send(response.write, _events(builder.chunks(pieces))):
                return response
        usage = [builder.usage_chunk(reply.usage)] if wants_usage else []
        ending = _events([builder.last_chunk(reply.finish_reason), *usage]) + b"data: [DONE]\n\n"
    except Exception as error:
        if not response.prepared:
            raise
        ending = _events([_explained(error, builder.PROMPT_FIELD).body])
    await send(response.write_eof, ending)
    return response


def _explained(error: Exception, prompt_field: str = "messages") -> ApiError:
    if isinstance(error, PacktrainError):
        return as_api_error(error, prompt_field)
    log.error("A request failed", exc_info=error)
    return ApiError(500, "That failed unexpectedly; Packtrain's log has the details.")


def _events(chunks: list[Json]) -> bytes:
    # As ASCII, since some clients also break lines at Unicode's separators, or take events for Latin-1.
    return "".join(f"data: {json.dumps(each, separators=(',', ':'))}\n\n" for each in chunks).encode()
