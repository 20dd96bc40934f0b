"""A backend for torch.compile. See docs/guides/pytorch.md. No other module imports PyTorch."""

import torch._dynamo

if torch.__version__ < "2.11":
    raise ImportError(
        f"warploom.torch needs PyTorch 2.11 or later, and this is {torch.__version__}"
    )

from ._backend import FallbackWarning, backend

__all__ = ["FallbackWarning", "backend"]

# An installed package is found through its entry point, and a build tree is not.
if "warploom" not in torch._dynamo.list_backends():
    torch._dynamo.register_backend(backend, "warploom")
