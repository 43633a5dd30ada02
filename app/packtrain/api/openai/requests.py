"""From a request's body to what the runner is asked."""

import json
import re
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from packtrain.api.openai.errors import ApiError, invalid, unsupported
from packtrain.api.openai.fields import (
    HARMLESS,
    IGNORED,
    Call,
    ChatFields,
    CompletionFields,
    Fields,
    FunctionTool,
    MessageFields,
    Part,
    ResponseFormat,
)
from packtrain.protocol.framing import sanitised_text
from packtrain.protocol.runner import MOST_OPTION_CHARACTERS, ChatMessage, Generate, Tool, ToolCall, Tools
from packtrain.protocol.sampling import EFFORTS, Effort, Sampling

F = TypeVar("F", bound=Fields)

# The engine takes the next number to mean a random seed.
SEEDS = 2**32 - 1
MOST_SCHEMA_CHARACTERS = 250_000
MOST_SCHEMA_OBJECTS = 5000
MOST_JSON_DEPTH = 64
# More than any context holds. Millions would take seconds to unpack, and hold up every other caller.
MOST_BRACKETS = 500_000


class ApiRequest(NamedTuple):
    """A caller's request, checked: what the runner is asked, and how the reply is to be given."""

    model: str
    generate: Generate
    stream: bool
    wants_usage: bool
    # What goes before the reply's own text.
    echo: str = ""


def chat_request(body: bytes) -> ApiRequest:
    fields = _fields(body, ChatFields)
    effort = _effort(fields.reasoning_effort)
    sampling = replace(
        _sampling(fields), max_tokens=fields.max_completion_tokens or fields.max_tokens, effort=effort
    )
    generate = Generate(
        _messages(fields.messages),
        sampling,
        may_trim=False,
        schema=_schema(fields.response_format),
        tools=_tools(fields),
        template_options=_template_options(fields.chat_template_kwargs, effort),
    )
    return _api_request(fields, generate)


def completion_request(body: bytes) -> ApiRequest:
    fields = _fields(body, CompletionFields)
    prompt: Any = fields.prompt
    if isinstance(prompt, list) and not all(isinstance(each, int) for each in prompt):
        if len(prompt) > 1:
            raise unsupported("prompt", "send one prompt in each request")
        [prompt] = prompt
    if not prompt:
        raise invalid("prompt", "The prompt is empty; give some text to go on from.")
    if fields.echo and not isinstance(prompt, str):
        raise unsupported("echo", "give the prompt as text")
    given = prompt if isinstance(prompt, str) else tuple(prompt)
    request = _api_request(fields, Generate((), _sampling(fields), may_trim=False, prompt=given))
    return request._replace(echo=prompt if fields.echo else "")


def _fields(body: bytes, kind: type[F]) -> F:
    if body.count(b"[") + body.count(b"{") > MOST_BRACKETS:
        raise ApiError(400, f"The body has over {MOST_BRACKETS:,} opening brackets; send less.")
    try:
        given = msgspec.json.decode(body.removeprefix(b"\xef\xbb\xbf"), type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ApiError(400, f"The body is not a JSON object ({error}); send one, in UTF-8.") from error
    given = {name: value for name, value in given.items() if value is not None}
    for name, value in given.items():
        if name not in (*kind.__struct_fields__, *IGNORED) and value not in HARMLESS.get(name, ()):
            raise unsupported(sanitised_text(name))
    try:
        return msgspec.convert(given, kind)
    except msgspec.ValidationError as error:
        found = re.search(r"`\$\.([^`]+)`$", str(error)) or re.search(r"`([^`]+)`", str(error))
        param, cause = found[1] if found else "body", sanitised_text(str(error).partition(" - at ")[0])
        raise invalid(param, f"'{param}' is not valid ({cause}); correct it.") from error


def _api_request(fields: Fields, generate: Generate) -> ApiRequest:
    stops = tuple(filter(None, [fields.stop] if isinstance(fields.stop, str) else fields.stop))
    wants_usage = bool(fields.stream_options and fields.stream_options.include_usage)
    return ApiRequest(fields.model, replace(generate, stops=stops), fields.stream, wants_usage)


def _sampling(fields: Fields) -> Sampling:
    return Sampling(
        # Dividing by less would overflow the logits, and it is as good as greedy.
        temperature=0 if fields.temperature and fields.temperature < 1e-4 else fields.temperature,
        seed=None if fields.seed is None else fields.seed % SEEDS,
        max_tokens=fields.max_tokens,
        top_k=fields.top_k,
        top_p=fields.top_p,
        min_p=fields.min_p,
        presence_penalty=fields.presence_penalty,
        frequency_penalty=fields.frequency_penalty,
        repeat_penalty=fields.repeat_penalty,
        logit_bias=tuple((int(token), bias) for token, bias in fields.logit_bias.items()),
    )


def _effort(given: str | None) -> Effort | None:
    if not given or (level := given.strip().casefold()) == "default":
        return None
    if level not in EFFORTS:
        raise invalid(
            "reasoning_effort", f"'reasoning_effort' is not valid; use one of {', '.join(EFFORTS)}."
        )
    return level


def _template_options(given: dict[str, Any], effort: Effort | None) -> str:
    param = "chat_template_kwargs"
    if not isinstance(given.get("enable_thinking", True), bool):
        raise invalid(f"{param}.enable_thinking", "'enable_thinking' is not true or false; make it one.")
    # Either way of turning reasoning off is heeded, whatever the other says.
    if effort == "none" and "enable_thinking" in given:
        given = given | {"enable_thinking": False}
    text = _json_text(given, param) if given else ""
    if len(text) > MOST_OPTION_CHARACTERS:
        raise invalid(param, f"'{param}' has over {MOST_OPTION_CHARACTERS:,} characters; shorten it.")
    return text


def _messages(given: list[MessageFields]) -> tuple[ChatMessage, ...]:
    messages: list[ChatMessage] = []
    called: set[str] = set()
    for index, each in enumerate(given):
        where = f"messages[{index}]"
        for name in ("audio", "function_call", *(() if each.role == "assistant" else ("tool_calls",))):
            if getattr(each, name):
                raise unsupported(f"{where}.{name}")
        if each.content is None and each.role != "assistant":
            raise invalid(f"{where}.content", f"'{where}' has no content; give it some.")
        if each.role == "tool" and each.tool_call_id not in called:
            remedy = "give it the 'tool_call_id' of one of an earlier message's 'tool_calls'"
            raise invalid(f"{where}.tool_call_id", f"'{where}' answers no tool call; {remedy}.")
        calls = tuple(_call(call, f"{where}.tool_calls[{n}]") for n, call in enumerate(each.tool_calls or ()))
        called.update(call.id for call in calls)
        role = "system" if each.role == "developer" else each.role
        text = _text(each.content or each.refusal or "", where)
        messages.append(ChatMessage(role, text, calls, each.reasoning_content or "", each.tool_call_id or ""))
    if messages[-1].calls:
        raise invalid(
            "messages", "The last message calls tools; add a 'tool' message with each one's result."
        )
    return tuple(messages)


def _text(content: str | list[Part], where: str) -> str:
    if isinstance(content, str):
        return content
    for index, part in enumerate(content):
        if part.type not in ("text", "refusal") or getattr(part, part.type) is None:
            remedy = f"send parts of type 'text', with their text, and not this '{sanitised_text(part.type)}'"
            raise unsupported(f"{where}.content[{index}]", remedy)
    return "\n".join(getattr(part, part.type) for part in content)


def _call(call: Call, where: str) -> ToolCall:
    arguments, param = call.function.arguments or {}, f"{where}.function.arguments"
    if isinstance(arguments, str):
        try:
            arguments = msgspec.json.decode(arguments, type=dict[str, Any])
        except (msgspec.DecodeError, RecursionError):
            # A model may have written it so, and a caller is right to send it back with the tool's complaint.
            arguments = {"arguments": arguments}
    return ToolCall(call.id, call.function.name, _json_text(arguments, param))


def _tools(fields: ChatFields) -> Tools | None:
    choice, offered = fields.tool_choice, []
    for index, tool in enumerate(each.function for each in fields.tools):
        parameters = tool.parameters or {"type": "object", "properties": {}}
        text = _schema_text(parameters, f"tools[{index}].function.parameters")
        if parameters.get("type", "object") != "object":
            raise invalid("tools", f"The parameters of '{tool.name}' are not of type 'object'; make them so.")
        offered.append(Tool(tool.name, tool.description or "", text, bool(tool.strict)))
    names = {each.name for each in offered}
    if len(names) < len(offered):
        raise invalid("tools", "Two tools have the same name; give each its own.")
    named = choice.function.name if isinstance(choice, FunctionTool) else ""
    if (named and named not in names) or (choice == "required" and not offered):
        raise invalid("tool_choice", "'tool_choice' asks for a tool that is not in 'tools'; add it there.")
    if choice == "none" or not offered:
        return None
    return Tools(tuple(offered), choice != "auto", named, fields.parallel_tool_calls)


def _schema(wanted: ResponseFormat | None) -> str:
    if not wanted or wanted.type == "text":
        return ""
    if wanted.type == "json_object":
        return _schema_text(wanted.schema or {"type": "object"}, "response_format")
    if not wanted.json_schema:
        raise invalid("response_format.json_schema", "'response_format' lacks its 'json_schema'; add it.")
    return _schema_text(wanted.json_schema.schema, "response_format")


def _schema_text(schema: dict[str, Any], param: str) -> str:
    text = _json_text(schema, param)
    if len(text) > MOST_SCHEMA_CHARACTERS or text.count("{") > MOST_SCHEMA_OBJECTS:
        limits = f"{MOST_SCHEMA_CHARACTERS:,} characters or {MOST_SCHEMA_OBJECTS:,} objects"
        raise invalid(param, f"The schema in '{param}' has over {limits}; shorten it.")
    return text


def _json_text(value: dict[str, Any], param: str) -> str:
    level: list[Any] = [value]
    for _ in range(MOST_JSON_DEPTH):
        inner = (each.values() if isinstance(each, dict) else each for each in level)
        if not (level := [each for values in inner for each in values if isinstance(each, dict | list)]):
            return json.dumps(value, ensure_ascii=False)
    raise invalid(param, f"'{param}' is nested over {MOST_JSON_DEPTH} deep; flatten it.")
