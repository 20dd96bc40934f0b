"""Messages and tools, from the dicts that OpenAI's clients and transformers use."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from numpy.typing import NDArray

from ._images import as_pixels
from ._native import ChatMessage, ChatOptions, ToolCall
from .errors import InvalidArgumentError

ToolChoice = Literal["auto", "none", "required"] | Mapping[str, Any]

_FIELDS = (
    "role",
    "content",
    "tool_calls",
    "tool_call_id",
    "name",
    "reasoning",
    "reasoning_content",
)

_PlacedImages = list[tuple[NDArray[Any], int]]


def _content(parts: Sequence[object]) -> tuple[str, _PlacedImages]:
    """Each image comes with the bytes of text before it. Neighbouring texts get a line each."""
    content, separator = "", ""
    images: _PlacedImages = []
    for part in parts:
        match part:
            case {"type": "text", "text": str(text)}:
                content, separator = content + separator + text, "\n"
            case {"type": "image", "image": image}:
                images.append((as_pixels(image), len(content.encode())))
                separator = ""
            case _:
                raise InvalidArgumentError(
                    "a message's content may have only parts of the type 'text' or 'image', "
                    "each with a key of that name"
                )
    return content, images


def _as_json(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _function(given: object, what: str) -> Mapping[str, Any]:
    """With or without OpenAI's wrapping."""
    function = given.get("function", given) if isinstance(given, Mapping) else None
    if isinstance(function, Mapping) and isinstance(function.get("name"), str):
        return function
    raise InvalidArgumentError(f"{what} must be a dict with a 'name', not {given!r}")


def _call(given: Any) -> ToolCall:
    if isinstance(given, ToolCall):
        return given
    function = _function(given, "a call")
    return ToolCall(given.get("id", ""), function["name"], _as_json(function.get("arguments", {})))


def message_of(message: Mapping[str, Any]) -> ChatMessage:
    # OpenAI's client lists the fields that a message does not use, as None or empty.
    unknown = sorted(key for key in message if message[key] and key not in _FIELDS)
    if message.get("name") and message.get("role") != "tool":
        unknown.append("name")
    if unknown:
        raise InvalidArgumentError(f"a message cannot have {unknown}")
    images: _PlacedImages = []
    match message.get("role"), message.get("content"):
        case str(role), str(text):
            pass
        case str(role), [*parts]:
            text, images = _content(parts)
        case "assistant" as role, None:
            text = ""
        case _:
            raise InvalidArgumentError(
                "a message needs a 'role', and text or parts as its 'content'"
            )
    if isinstance(message.get("tool_calls"), str | Mapping):
        raise InvalidArgumentError("a message's 'tool_calls' must be a list")
    calls = [_call(call) for call in message.get("tool_calls") or ()]
    reasoning = message.get("reasoning") or message.get("reasoning_content") or ""
    return ChatMessage.of(role, text, images, calls, reasoning, message.get("tool_call_id") or "")


def layout_of(
    tools: Sequence[Mapping[str, Any]],
    choice: ToolChoice,
    parallel: bool,
    thinking: bool | None,
    effort: str | None,
) -> ChatOptions:
    listed = []
    for given in tools:
        tool = _function(given, "a tool")
        parameters = _as_json(tool.get("parameters") or {"type": "object", "properties": {}})
        listed.append(
            (tool["name"], tool.get("description") or "", parameters, bool(tool.get("strict")))
        )
    if choice in ("auto", "none", "required"):
        return ChatOptions.of(listed, str(choice), "", parallel, thinking, effort or "")
    name = _function(choice, "a tool_choice other than auto, none and required")["name"]
    return ChatOptions.of(listed, "auto", name, parallel, thinking, effort or "")
