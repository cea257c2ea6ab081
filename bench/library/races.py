"""What a case is: a function that makes a race between one of Tegula's calls and its peers, on the same tensors."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import torch
from timing import Work
from torch import Tensor

Size = TypeVar("Size")
Function = Callable[..., Tensor]


@dataclass
class Setup:
    device: str
    # Small enough for the interpreter, and ragged.
    is_small: bool = False

    def pick(self, full: Size, small: Size) -> Size:
        return small if self.is_small else full

    def normal(self, *shape: int, spread: float = 1, dtype: torch.dtype = torch.bfloat16) -> Tensor:
        return torch.randn(shape, device=self.device).mul_(spread).to(dtype)

    def integers(self, end: int, *shape: int, dtype: torch.dtype = torch.int64) -> Tensor:
        return torch.randint(end, shape, device=self.device, dtype=dtype)

    def offsets(self, lengths: Sequence[int]) -> Tensor:
        return torch.tensor([0, *lengths], device=self.device).cumsum(0).int()

    def output(self, *shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
        """All ones is NaN in every float type."""
        poison = torch.full((math.prod(shape) * dtype.itemsize,), 255, device=self.device, dtype=torch.uint8)
        return poison.view(dtype).view(shape)

    def like(self, *tensors: Tensor) -> list[Tensor]:
        return [self.output(*tensor.shape, dtype=tensor.dtype) for tensor in tensors]


@dataclass
class Race:
    ours: Work
    outputs: Sequence[Tensor]
    expected: Sequence[Tensor]
    # Each makes its work, which returns the first few of the outputs. The fastest that is right makes the row.
    peers: dict[str, Callable[[], Work]]
    flops: float = 0
    bytes: float = 0
    # An element may be off by this times itself, plus this times the root mean squares of its row and its tensor.
    error: float = 0.02
    # A row is a line along these axes.
    row_axes: tuple[int, ...] = (-1,)
    # It gets a second row, against the speed at which memory can be read.
    is_bound_by_reads: bool = False
    # Peers whose results are not compared, since they break ties otherwise or take inputs in a format of their own.
    unchecked: set[str] = field(default_factory=set)

    def mismatch(self, results: object) -> str:
        tensors = [results] if isinstance(results, Tensor) else results
        assert isinstance(tensors, Sequence) and tensors, "the work returned no tensor"
        for number, (actual, expected) in enumerate(zip(tensors, self.expected, strict=False)):
            wide = torch.float32 if expected.dtype == torch.float32 else torch.float64
            actual, expected = actual.detach().reshape(expected.shape).to(wide), expected.detach().to(wide)
            rows = expected.square().mean(self.row_axes, keepdim=True)
            # Terms may cancel wholly, as in the gradient of a query that sees one key. Their rounding errors do not.
            rows = torch.where(rows < 1e-10 * rows.max(), rows.max(), rows)
            is_wrong = ~((actual - expected).abs() <= self.error * (expected.abs() + rows.sqrt() + rows.mean().sqrt()))
            if is_wrong.any():
                at = tuple(is_wrong.nonzero()[0].tolist())
                return (
                    f"element {list(at)} of output {number} is {actual[at].item():.7g}, not {expected[at].item():.7g}"
                )
        return ""


Case = Callable[[Setup], Race]
Cases = Iterator[tuple[str, Case]]


def bytes_of(*tensors: Tensor) -> int:
    return sum(tensor.nbytes for tensor in tensors)


def leaves(*tensors: Tensor, dtype: torch.dtype | None = None) -> list[Tensor]:
    """Copies, since some peers work in place."""
    return [tensor.to(dtype or tensor.dtype, copy=True).requires_grad_() for tensor in tensors]


def backward_of(function: Function, above: Tensor, *inputs: Tensor, dtype: torch.dtype | None = None) -> Work:
    """Runs the function once. The work is its backward pass."""
    variables = leaves(*inputs, dtype=dtype)
    result = function(*variables)
    gradient = above.to(result.dtype, copy=True)
    return lambda: torch.autograd.grad(result, variables, gradient, retain_graph=True)


def gradients_of(function: Function, above: Tensor, *inputs: Tensor) -> Sequence[Tensor]:
    """In f32."""
    variables = leaves(*inputs, dtype=torch.float32)
    return torch.autograd.grad(function(*variables), variables, above.float())


def compiled(function: Function) -> Function:
    torch._dynamo.reset()
    # Otherwise a backward pass could run only once.
    torch._functorch.config.donated_buffer = False
    return torch.compile(function, fullgraph=True, dynamic=False)
