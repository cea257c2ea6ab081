"""What a twin is: a function of a tile size and the case's tensors, by name, that yields the launches worth trying.

Twins take sizes as constants, and mask only the edges that the timed sizes have, since both make Triton faster.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import triton
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

Tile = tuple[int, ...]


class Card:
    multiprocessors = 1


@dataclass
class Call:
    kernel: triton.JITFunction
    grid: tuple[int, ...]
    arguments: tuple[object, ...]
    options: dict[str, int]

    def __call__(self) -> None:
        self.kernel[self.grid](*self.arguments, **self.options)

    def __str__(self) -> str:
        options = (f"{name.removeprefix('num_')}={value}" for name, value in self.options.items())
        return f"{self.kernel.__name__}({', '.join(options)})"


Calls = Iterator[Call]


def call(kernel: triton.JITFunction, grid: tuple[int, ...], *arguments: object, **options: int) -> Call:
    return Call(kernel, grid, arguments, options)


def tma(tensor: Tensor, *box: int) -> TensorDescriptor:
    """A box of fewer axes than the tensor's merges the leading ones."""
    return TensorDescriptor.from_tensor(tensor.flatten(0, tensor.dim() - len(box)), list(box))
