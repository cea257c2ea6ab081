"""What DLPack does not say about each array library. None is imported: an array of one shows that it has been."""

import contextlib
import sys
from typing import Any

_KNOWN = {"torch": "torch", "cupy": "cupy", "numpy": "numpy", "jax": "jax", "jaxlib": "jax"}


def library_of(kind: type) -> str:
    """The known library that an array type comes from or derives from, or an empty string."""
    roots = (str(base.__module__).partition(".")[0] for base in kind.__mro__)
    return next((_KNOWN[root] for root in roots if root in _KNOWN), "")


def current_stream(library: str, ordinal: int) -> int:
    """The CUstream that PyTorch or CuPy would use now on that GPU."""
    if library == "torch":
        return sys.modules["torch"].cuda.current_stream(ordinal).cuda_stream
    return sys.modules["cupy"].cuda.get_current_stream(ordinal).ptr


def stream_in_use(ordinal: int) -> int:
    """For a call with no array of theirs: PyTorch's or else CuPy's current stream, if that is not the default one."""
    torch = sys.modules.get("torch")
    stream = current_stream("torch", ordinal) if torch is not None and torch.cuda.is_initialized() else 0
    return stream or (current_stream("cupy", ordinal) if "cupy" in sys.modules else 0)


def stream_owner(handle: int, ordinal: int) -> object:
    """What keeps a consumer's stream alive. Only CuPy destroys its streams."""
    cupy = sys.modules.get("cupy")
    stream = cupy.cuda.get_current_stream(ordinal) if cupy is not None else None
    return stream if stream is not None and stream.ptr == handle else None


def _on_its_gpu(array: Any, library: str) -> contextlib.AbstractContextManager[object]:
    """PyTorch exports only from the current GPU, and CuPy orders an export after the current GPU's stream."""
    if library == "torch" and array.is_cuda:
        return sys.modules["torch"].cuda.device(array.device.index)
    return array.device if library == "cupy" else contextlib.nullcontext()


def export(array: Any, library: str, stream: int | None) -> object:
    """The array's own memory in a capsule, which is versioned if its library is new enough."""
    if library == "torch":
        array = array.detach()
    with _on_its_gpu(array, library):
        try:
            return array.__dlpack__(stream=stream, max_version=(1, 1), copy=False)
        except TypeError:
            return array.__dlpack__(stream=stream)
