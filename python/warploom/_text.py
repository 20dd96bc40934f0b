"""Generating text. See docs/guides/generate.md. Settings left as None are the model's own.

It may be used from several threads. `model` is a hub id, a folder, or a .safetensors or .gguf file,
and `on_progress` hears of its download. `quantize` is a type such as "q8_0".
"""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict, Unpack

from . import _native
from ._chats import ToolChoice, layout_of, message_of
from ._loading import (
    Device,
    KeptProgress,
    OnProgress,
    PathName,
    Precision,
    open_checkpoint,
    open_device,
    reporter,
    seed_of,
)
from ._native import Generation, ToolCall


class Sampling(TypedDict, total=False):
    """The keyword arguments of `Decoder.chat` and `Decoder.complete`."""

    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    min_tokens: int | None
    repetition_penalty: float | None
    seed: int | None
    stop: str | Sequence[str] | None
    stop_token_ids: Sequence[int] | None
    on_text: Callable[[str], object] | None
    presence_penalty: float | None
    frequency_penalty: float | None
    logit_bias: Mapping[int, float] | None
    logprobs: int | None
    json_schema: str | Mapping[str, Any] | None
    regex: str | None
    grammar: str | None
    on_reasoning: Callable[[str], object] | None
    on_tool_call: Callable[[ToolCall], object] | None


def _sampling(given: Sampling) -> _native.Sampling:
    def let_ctrl_c_in() -> bool:
        return False

    options = _native.Sampling()
    options.seed = seed_of(None)
    options.cancelled = let_ctrl_c_in
    for name, value in given.items():
        if name not in Sampling.__annotations__:
            raise TypeError(f"got an unexpected keyword argument '{name}'")
        match name, value:
            case _, None:
                pass
            case "seed", -1:
                pass
            case "stop", str(stop):
                options.stop = [stop]
            case "json_schema", Mapping() as schema:
                options.json_schema = json.dumps(schema)
            case _:
                try:
                    setattr(options, name, value)
                except TypeError:
                    raise TypeError(f"{value!r} cannot be the value of '{name}'") from None
    return options


class TextGenerator:
    """A language model. It keeps the caches of recent calls, so a chat passes all its turns.

    The calls of several threads share batched steps, unless it is `reproducible`. `draft` is what
    guesses the next tokens: a small model, "ngram" or "none". `cache_memory` is in bytes. `mmproj`
    is the image encoder of a GGUF model, if that is not found beside it.
    """

    def __init__(
        self,
        model: PathName = _native.default_text_generator,
        device: Device | str = "auto",
        *,
        precision: Precision = "auto",
        quantize: str | None = None,
        context: int = 0,
        batch: int = 0,
        reproducible: bool = False,
        draft: PathName = "ngram",
        cache_memory: int = 0,
        quantize_cache: bool = False,
        mmproj: PathName | None = None,
        on_progress: OnProgress | None = None,
    ) -> None:
        self._progress = KeptProgress(on_progress)
        files = open_checkpoint(model, quantize, self._progress.weakly())
        has_draft = draft not in ("ngram", "none")
        self._native = _native.TextGenerator.open(
            files,
            open_device(device),
            precision,
            context,
            batch,
            reproducible,
            cache_memory,
            quantize_cache,
            draft != "none",
            open_checkpoint(draft, quantize, self._progress.weakly()) if has_draft else None,
            open_checkpoint(mmproj, None, self._progress.weakly()) if mmproj else None,
            reporter(),
        )

    def chat(
        self,
        messages: str | Sequence[Mapping[str, Any]],
        *,
        thinking: bool | None = None,
        reasoning_effort: Literal["none", "low", "medium", "high"] | None = None,
        tools: Sequence[Mapping[str, Any]] = (),
        tool_choice: ToolChoice = "auto",
        parallel_tool_calls: bool = True,
        **sampling: Unpack[Sampling],
    ) -> Generation:
        """The reply to one message, or to turns that each have a "role" and a "content".

        Each of `tools` has a "name", and may have a "description", "parameters" and "strict".
        """
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        layout = layout_of(tools, tool_choice, parallel_tool_calls, thinking, reasoning_effort)
        return self._native.chat(
            [message_of(each) for each in messages], layout, _sampling(sampling)
        )

    def complete(self, text: str, **sampling: Unpack[Sampling]) -> Generation:
        """Continues a text, without the chat template."""
        return self._native.complete(text, _sampling(sampling))


Decoder = TextGenerator  # The name of its usual model.
