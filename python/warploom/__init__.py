"""A compiler and runtime for neural networks. See docs/guides/library.md."""

from . import _native, _ops, errors
from ._arrays import Buffer
from ._embeddings import Embedder, Reranker
from ._function import Function, GraphModel, OnnxModel, cond, load, while_loop
from ._graphs import Context, Executable, Port, constant, custom_op
from ._image_generation import Flux2, ImageGenerator
from ._images import write_image
from ._loading import Device, load_weights
from ._native import (
    DeviceInfo,
    Dim,
    EncodedImage,
    Generation,
    Logprob,
    RankedDocument,
    Segment,
    SegmentedObject,
    Tensor,
    TokenLogprobs,
    ToolCall,
    TrackedFrame,
    TrackedObject,
    Transcript,
    Weights,
    Word,
    list_devices,
    read_image,
)
from ._ops import *  # noqa: F403
from ._segmentation import Sam3, Segmenter, Tracker, VideoPrompt
from ._speech import Transcriber, Whisper
from ._text import Decoder, TextGenerator
from .errors import Error

__version__: str = _native.version

# fmt: off
__all__ = [
    "Buffer", "Context", "Decoder", "Device", "DeviceInfo", "Dim", "Embedder", "EncodedImage",
    "Error", "Executable", "Flux2", "Function", "Generation", "GraphModel", "ImageGenerator",
    "Logprob", "OnnxModel", "Port", "RankedDocument", "Reranker", "Sam3", "TokenLogprobs",
    "Segment", "SegmentedObject", "Segmenter", "Tensor", "TextGenerator", "Transcriber",
    "ToolCall",
    "Transcript", "Weights", "Whisper", "Word", "cond", "constant", "custom_op", "errors",
    "list_devices", "load", "load_weights", "read_image", "while_loop", "write_image",
    "TrackedFrame", "TrackedObject", "Tracker", "VideoPrompt",
]
# fmt: on
__all__ += [name for name in vars(_ops) if not name.startswith("_")]
