"""A user's own kernel as a PyTorch operator, with a derived gradient."""

import inspect
import os
import re
import typing
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tegula.torch._operators import dense_like, refuse_forward_mode, save_inputs
from tegula.torch._sources import Compiled, compile_function

_KINDS: dict[Any, str] = {Tensor: "input", bool: "bool", int: "int", float: "float"}
_SCHEMA_TYPES = {"input": "Tensor", "bool": "bool", "int": "SymInt", "float": "float"}
# Each holds an operator's rule for autocast, for as long as it lives.
_libraries: dict[str, torch.library.Library] = {}


def _as_list(results: Tensor | Sequence[Tensor]) -> list[Tensor]:
    return [results] if isinstance(results, Tensor) else list(results)


class _Kernel:
    """The compiled C++ function, joined to the Python one that allocates its outputs."""

    def __init__(self, name: str, compiled: Compiled, allocate: Callable[..., Any]) -> None:
        self.compiled, self.allocate, self.signature = compiled, allocate, inspect.signature(allocate)
        hints, parameters = typing.get_type_hints(allocate), compiled.parameters
        if any(each.kind != each.POSITIONAL_OR_KEYWORD for each in self.signature.parameters.values()):
            raise TypeError(f"{name}: the Python function's parameters must be plain ones, with no * or /")
        results = typing.get_args(hints.get("return")) or (hints.get("return"),)
        if set(results) != {Tensor}:
            raise TypeError(f"{name}: the Python function must be annotated to return a Tensor, or a tuple of Tensors")
        self.names = [f"result {number + 1}" for number in range(len(results))] + list(self.signature.parameters)
        given = ["output"] * len(results) + [_KINDS.get(hints.get(each), "?") for each in self.signature.parameters]
        if given != (wanted := [kind for kind, _ in parameters]):
            raise TypeError(
                f"{name}: the C++ function takes ({', '.join(wanted)}), but the Python one gives ({', '.join(given)}); "
                "C++ takes the results first, and Python's parameters are annotated as Tensor, bool, int or float"
            )
        self.kinds = wanted[len(results) :]
        self.dtypes = [getattr(torch, dtype) if kind == "input" else None for kind, dtype in parameters[len(results) :]]

    def complete(self, arguments: Sequence[Any]) -> list[Any]:
        """PyTorch leaves out the last arguments if they equal their defaults."""
        return [*arguments, *(each.default for each in list(self.signature.parameters.values())[len(arguments) :])]

    def forward(self, *arguments: Any) -> Any:
        refuse_forward_mode()
        results = self.allocate(*arguments)
        self.compiled.run(self.names, _as_list(results) + self.complete(arguments), [])
        return results

    def empty_gradients(self, above: list[Tensor], wanted: list[bool], *arguments: Any) -> list[Tensor]:
        return [dense_like(each) for each, is_wanted in zip(arguments, wanted, strict=True) if is_wanted]

    def backward(self, above: list[Tensor], wanted: list[bool], *arguments: Any) -> list[Tensor]:
        """`above` has a gradient for each result of floats."""
        results, gradients = _as_list(self.allocate(*arguments)), self.empty_gradients(above, wanted, *arguments)
        given, made = iter(above), iter(gradients)
        pairs = [next(given) if each.is_floating_point() else None for each in results]
        pairs += [next(made) if is_wanted else None for is_wanted in wanted]
        self.compiled.run(self.names, results + _apart(arguments), pairs)
        return gradients

    def cast(self, arguments: Sequence[Any]) -> list[Any]:
        """To the float types that the C++ function takes."""
        return [
            each.to(dtype) if dtype is not None and dtype.is_floating_point and each.is_floating_point() else each
            for each, dtype in zip(arguments, self.dtypes, strict=False)
        ]


def _apart(arguments: Sequence[Any]) -> list[Any]:
    """Copies tensors that share memory. vjp tells tensors by their addresses, but autograd wants a gradient of each."""
    seen, result = set(), []
    for each in arguments:
        if isinstance(each, Tensor):
            address = each.untyped_storage().data_ptr()
            each = each.clone() if address in seen else each
            seen.add(address)
        result.append(each)
    return result


def _register_gradient(name: str, forward: Any, kernel: _Kernel) -> None:
    parameters = "".join(f", {_SCHEMA_TYPES[kind]} a{number}" for number, kind in enumerate(kernel.kinds))
    schema = f"(Tensor[] above, bool[] wanted{parameters}) -> Tensor[]"
    backward = torch.library.custom_op(f"{name}_backward", kernel.backward, mutates_args=(), schema=schema)
    backward.register_fake(kernel.empty_gradients)

    def save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        save_inputs(ctx, inputs, output)
        ctx.are_floats = [each.is_floating_point() for each in _as_list(output)]

    def gradients(ctx: Any, *above: Tensor) -> tuple[Tensor | None, ...]:
        tensors, numbers = iter(ctx.saved_tensors), iter(ctx.options)
        arguments = [next(numbers if dtype is None else tensors) for dtype in kernel.dtypes]
        with torch.enable_grad():
            if any(each.requires_grad for each in _as_list(kernel.allocate(*arguments))):
                raise NotImplementedError(
                    f"{name}: the Python function computes a result from an input, and that part of the gradient would "
                    "be lost; only allocate there, and let the kernel read the input"
                )
        wanted = [*ctx.needs_input_grad, *[False] * (len(arguments) - len(ctx.needs_input_grad))]
        given = [each for each, is_float in zip(above, ctx.are_floats, strict=True) if is_float]
        results = iter(backward(given, wanted, *arguments))
        return tuple(next(results) if is_wanted else None for is_wanted in ctx.needs_input_grad)

    forward.register_autograd(gradients, setup_context=save)


def _register_autocast(name: str, forward: Any, kernel: _Kernel) -> None:
    def under_autocast(*arguments: Any) -> Any:
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            return forward(*kernel.cast(arguments))

    namespace, _, short_name = name.partition("::")
    library = _libraries[name] = torch.library.Library(namespace, "FRAGMENT")
    for key in ("AutocastCPU", "AutocastCUDA"):
        library.impl(short_name, under_autocast, key)


def custom_op(
    name: str, source: str | os.PathLike[str], *, function: str = "launch"
) -> Callable[[Callable[..., Any]], Any]:
    """A decorator that makes the operator `name`, as "my::leaky_relu", from C++ in a string or a pathlib.Path.

    The decorated function has the operator's signature, and only allocates its results. The C++ `function` takes those
    and then the arguments, and returns a launch. The gradient is derived from that launch's kernel.
    """
    if not re.fullmatch(r"[A-Za-z_]\w*::[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError(f"custom_op: the name is {name!r}, but must have a namespace, as 'my::leaky_relu' does")

    def define(allocate: Callable[..., Any]) -> Any:
        script = Path(inspect.unwrap(allocate).__code__.co_filename)
        kernel = _Kernel(name, compile_function(name, source, function, script), allocate)
        schema = torch.library.infer_schema(allocate, mutates_args=())
        _libraries.pop(name, None)  # a notebook's cell may run again
        forward = torch.library.custom_op(name, kernel.forward, mutates_args=(), schema=schema)
        forward.register_fake(allocate)
        _register_gradient(name, forward, kernel)
        _register_autocast(name, forward, kernel)
        return forward

    return define
