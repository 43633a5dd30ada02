"""The fields of OpenAI's requests that we honour."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from packtrain.protocol.runner import MOST_STOPS, StopString
from packtrain.protocol.sampling import Penalty, Proportion, RepeatPenalty, TopK

PositiveCount = Annotated[int, Meta(ge=1, le=2**31)]
TokenId = Annotated[int, Meta(ge=0, lt=2**31)]
BiasedToken = Annotated[str, Meta(pattern=r"^[0-9]{1,9}\Z")]
Bias = Annotated[float, Meta(ge=-100, le=100)]
ToolName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_.:/-]{1,128}\Z")]


class Part(Struct):
    """One part of a message's content."""

    type: str
    text: str | None = None
    refusal: str | None = None


class CalledFunction(Struct):
    """The name and arguments in a tool call."""

    name: ToolName
    arguments: str | dict[str, Any] = ""


class Call(Struct):
    """A tool call in an earlier reply."""

    id: str
    function: CalledFunction
    type: Literal["function"] = "function"


class MessageFields(Struct):
    """One of a chat request's `messages`."""

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[Part] | None = None
    reasoning_content: str | None = None
    refusal: str | None = None
    tool_calls: list[Call] | None = None
    tool_call_id: str | None = None
    # These are refused.
    audio: Any = None
    function_call: Any = None


class Function(Struct):
    """A tool's name, and the schema of its arguments."""

    name: ToolName
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None


class FunctionTool(Struct):
    """One of a chat request's `tools`."""

    type: Literal["function"]
    function: Function


class JsonSchema(Struct):
    """The `json_schema` of a response format."""

    schema: dict[str, Any] = {}


class ResponseFormat(Struct, forbid_unknown_fields=True):
    """Whether the answer is text or JSON."""

    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: JsonSchema | None = None
    # Where llama-cpp-python takes it, with json_object.
    schema: dict[str, Any] | None = None


class StreamOptions(Struct, forbid_unknown_fields=True):
    """A request's `stream_options`."""

    include_usage: bool | None = None
    include_obfuscation: bool | None = None


class Fields(Struct, kw_only=True):
    """What chat and completion requests have in common."""

    model: Annotated[str, Meta(max_length=4096)] = ""
    stream: bool = False
    stream_options: StreamOptions | None = None
    stop: StopString | Annotated[list[StopString], Meta(max_length=MOST_STOPS)] = ""
    seed: int | None = None
    max_tokens: PositiveCount | None = None
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    top_p: Proportion | None = None
    top_k: TopK | None = None
    min_p: Proportion | None = None
    presence_penalty: Penalty = 0
    frequency_penalty: Penalty = 0
    repeat_penalty: RepeatPenalty | None = None
    # The largest vocabularies have 262,144 tokens.
    logit_bias: Annotated[dict[BiasedToken, Bias], Meta(max_length=300_000)] = {}


class ChatFields(Fields, kw_only=True):
    """The body of a request to /v1/chat/completions."""

    messages: Annotated[list[MessageFields], Meta(min_length=1, max_length=10_000)]
    max_completion_tokens: PositiveCount | None = None
    response_format: ResponseFormat | None = None
    tools: Annotated[list[FunctionTool], Meta(max_length=256)] = []
    tool_choice: Literal["auto", "none", "required"] | FunctionTool = "auto"
    parallel_tool_calls: bool = True
    reasoning_effort: str | None = None
    chat_template_kwargs: Annotated[dict[str, Any], Meta(max_length=256)] = {}


class CompletionFields(Fields, kw_only=True):
    """The body of a request to /v1/completions."""

    prompt: str | list[str | TokenId | list[TokenId]]
    max_tokens: PositiveCount | None = 16
    echo: bool = False


# These change nothing about a reply.
IGNORED = ("user", "metadata", "safety_identifier", "prompt_cache_key", "prompt_cache_retention")
# These pass with a value that asks for nothing.
HARMLESS: dict[str, tuple[Any, ...]] = {
    "n": (1,),
    "best_of": (1,),
    "logprobs": (False,),
    "top_logprobs": (0,),
    "suffix": ("",),
    "store": (False,),
    "modalities": (["text"],),
    "service_tier": ("auto", "default"),
    "verbosity": ("medium",),
    "functions": ([],),
    "function_call": ("none",),
}
