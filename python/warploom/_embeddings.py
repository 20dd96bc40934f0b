"""Embedding texts and reranking documents. See docs/guides/embeddings.md."""

from collections.abc import Iterable
from typing import Any

from numpy.typing import NDArray

from . import _native
from ._loading import (
    Device,
    KeptProgress,
    OnProgress,
    PathName,
    Precision,
    open_checkpoint,
    open_device,
    reporter,
)
from ._native import RankedDocument


def _listed(texts: str | Iterable[str]) -> list[str]:
    listed = [texts] if isinstance(texts, str) else list(texts)
    for index, text in enumerate(listed):
        if not isinstance(text, str):
            raise TypeError(f"the text at index {index} is a {type(text).__name__}, not a str")
    return listed


class Embedder:
    """Turns texts into vectors. `context` is the most tokens that it reads of one."""

    def __init__(
        self,
        model: PathName = _native.default_embedder,
        device: Device | str = "auto",
        *,
        precision: Precision = "auto",
        quantize: str | None = None,
        context: int = 0,
        batch: int = 0,
        on_progress: OnProgress | None = None,
    ) -> None:
        self._progress = KeptProgress(on_progress)
        files = open_checkpoint(model, quantize, self._progress.weakly())
        self._native = _native.Embedder.open(files, open_device(device), precision, context, batch)

    @property
    def dimensions(self) -> int:
        return self._native.dimensions()

    @property
    def max_tokens(self) -> int:
        return self._native.max_tokens()

    def embed(
        self,
        texts: str | Iterable[str],
        *,
        prompt_name: str = "",
        prompt: str | None = None,
        dimensions: int = 0,
        normalize: bool | None = None,
        truncate: bool = False,
        on_progress: OnProgress | None = None,
    ) -> NDArray[Any]:
        """float32[texts, dimensions], or one vector for one str."""
        options = prompt_name, prompt, dimensions, normalize, truncate, reporter(on_progress)
        vectors = self._native.embed(_listed(texts), *options)
        return vectors.reshape(-1) if isinstance(texts, str) else vectors


class Reranker:
    """Scores documents by how well they answer a query."""

    def __init__(
        self,
        model: PathName = _native.default_reranker,
        device: Device | str = "auto",
        *,
        precision: Precision = "auto",
        quantize: str | None = None,
        context: int = 0,
        batch: int = 0,
        on_progress: OnProgress | None = None,
    ) -> None:
        self._progress = KeptProgress(on_progress)
        files = open_checkpoint(model, quantize, self._progress.weakly())
        self._native = _native.Reranker.open(files, open_device(device), precision, context, batch)

    def rerank(
        self,
        query: str,
        documents: Iterable[str],
        *,
        truncate: bool = False,
        on_progress: OnProgress | None = None,
    ) -> list[RankedDocument]:
        """All of the documents, best first."""
        return self._native.rerank(query, _listed(documents), truncate, reporter(on_progress))
