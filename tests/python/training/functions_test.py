"""tegula.torch's functions and optimiser, against PyTorch's."""

import copy
import os
import sys
from functools import partial

import pytest
import tegula.torch as ours
import torch
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from support import run_python

IS_LONG = "TEGULA_LONG_TESTS" in os.environ
LABELS = torch.tensor([[1, -100, 4], [0, 2, 2]])
FREQUENCIES = torch.tensor([1.0, 0.1])


class Plain:
    """PyTorch's functions, and the definitions of those that it lacks."""

    def __getattr__(self, name):
        return getattr(functional, name)

    def swiglu(self, gate, up):
        return functional.silu(gate) * up

    def linear_cross_entropy(self, x, weight, target, **options):
        return functional.cross_entropy((x @ weight.T).movedim(-1, 1), target, **options)

    def rope(self, x, frequencies, positions=None, neighbours=False):
        positions = torch.zeros(1, device=x.device) if positions is None else positions
        if positions.dim() == 1:
            positions = positions[:, None] + torch.arange(x.shape[2], device=x.device)
        angles = positions[:, None, :, None] * frequencies
        a, b = (x[..., ::2], x[..., 1::2]) if neighbours else x.chunk(2, -1)
        turned = [a * angles.cos() - b * angles.sin(), b * angles.cos() + a * angles.sin()]
        return torch.stack(turned, -1).flatten(-2) if neighbours else torch.cat(turned, -1)


def attention(library, q, k, v, **options):
    return library.scaled_dot_product_attention(q, k, v, **options)


def grouped_attention(library, *tensors):
    return attention(library, *(each.transpose(1, 2) for each in tensors), is_causal=True, enable_gqa=True)


def fused_loss(library, x, weight, **options):
    return library.linear_cross_entropy(x, weight, LABELS.to(x.device), **options)


def loss(library, x, **options):
    return library.cross_entropy(x, LABELS.to(x.device), **options)


def rope(library, x, positions=None, **options):
    return library.rope(x, FREQUENCIES.to(x.device), None if positions is None else positions.to(x.device), **options)


# Each is a function of a library and some tensors, and then their shapes.
OPERATORS = {
    "rms_norm": (lambda f, x, w: f.rms_norm(x, [5], w, 1e-3), (2, 3, 5), (5,)),
    "layer_norm": (lambda f, x, w, b: f.layer_norm(x, (3, 5), w, b), (2, 3, 5), (3, 5), (3, 5)),
    "gelu": (lambda f, x: f.gelu(x), (2, 5)),
    "swiglu": (lambda f, x: f.swiglu(*x.chunk(2, -1)), (2, 3, 10)),
    "softmax": (lambda f, x: f.softmax(x, 1), (2, 3, 5)),
    "embedding": (lambda f, w: f.embedding(LABELS.to(w.device).clamp(0), w, -1), (5, 3)),
    "attention": (grouped_attention, (1, 3, 2, 4), (1, 3, 1, 4), (1, 3, 1, 4)),
    "rope": (rope, (2, 2, 3, 4)),
    "cross_entropy": (loss, (2, 5, 3)),
    "linear_cross_entropy": (fused_loss, (2, 3, 4), (5, 4)),
    "linear_cross_entropy of each row": (partial(fused_loss, reduction="none"), (2, 3, 4), (5, 4)),
    "rope at given positions": (partial(rope, positions=LABELS, neighbours=True), (2, 2, 3, 4)),
}
CASES = OPERATORS | {
    "rms_norm with defaults": (lambda f, x: f.rms_norm(x * 1e-3, [5]), (5,)),
    "layer_norm with defaults": (lambda f, x: f.layer_norm(x.permute(3, 1, 0, 2), [2]), (2, 3, 2, 2)),
    "gelu by tanh": (lambda f, x: f.gelu(x.T, approximate="tanh"), (2, 5)),
    "gelu of a number": (lambda f, x: f.gelu(x), ()),
    "softmax of a number": (lambda f, x: f.softmax(x, 0), ()),
    "swiglu that broadcasts": (lambda f, gate, up: f.swiglu(gate, up), (2, 1), (3,)),
    "attention on three axes": (partial(attention, scale=0.3), (2, 3, 4), (2, 5, 4), (2, 5, 2)),
    "causal attention with more keys": (partial(attention, is_causal=True), (2, 4), (5, 4), (5, 4)),
    "rope changed in place": (lambda f, x: rope(f, x, LABELS).mul_(2), (2, 2, 3, 4)),
    "rope from first positions": (partial(rope, positions=torch.tensor([7, 2])), (2, 2, 3, 4)),
    "cross_entropy of each row": (partial(loss, reduction="none"), (2, 5, 3)),
    "cross_entropy of one row": (lambda f, x: f.cross_entropy(x, LABELS[0, 0].to(x.device), reduction="sum"), (5,)),
    "linear_cross_entropy summed": (partial(fused_loss, reduction="sum"), (2, 3, 4), (5, 4)),
    "rms_norm of no rows": (lambda f, x, w: f.rms_norm(x, [5], w), (0, 5), (5,)),
}


def inputs_of(shapes, device, dtype=torch.float32):
    return [torch.randn(shape, device=device).to(dtype).requires_grad_() for shape in shapes]


def both_passes(function, inputs):
    result = function(*inputs)
    above = torch.linspace(-1, 2, result.numel(), device=result.device).view(result.shape)
    return [result, *torch.autograd.grad(result, inputs, above.to(result.dtype))]


@pytest.mark.parametrize("name", CASES)
def test_results_and_gradients_are_pytorchs(name, device):
    function, *shapes = CASES[name]
    inputs = inputs_of(shapes, device)
    actual, expected = (both_passes(partial(function, library), inputs) for library in (ours, Plain()))
    # A norm over two nearly equal numbers magnifies the rounding of both sides.
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["rms_norm", "attention", "cross_entropy", "linear_cross_entropy"])
def test_autocast_chooses_the_types_and_gradients_come_back_in_the_inputs(name, device):
    function, *shapes = CASES[name]
    inputs = inputs_of(shapes[:1], device, torch.bfloat16) + inputs_of(shapes[1:], device)
    actual = both_passes(torch.autocast(device, torch.bfloat16)(lambda *each: function(ours, *each)), inputs)
    expected = both_passes(partial(function, Plain()), [each.float() for each in inputs])
    assert actual[0].dtype == (torch.bfloat16 if name == "attention" else torch.float32)
    torch.testing.assert_close(actual, expected, atol=0.05, rtol=0.05, check_dtype=False)


def test_a_scaled_loss_of_float16_keeps_its_small_gradients(device):
    x, weight = inputs_of([(2, 3, 4), (5, 4)], device, torch.float16)
    small = (weight * 2**-14).detach()
    (actual,) = torch.autograd.grad(fused_loss(ours, x, small) * 2**14, x)
    (expected,) = torch.autograd.grad(fused_loss(Plain(), x.float(), small.float()) * 2**14, x)
    torch.testing.assert_close(actual, expected, atol=3e-4, rtol=2e-3)


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = {}

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        if operator.namespace == "tegula":
            self.seen.setdefault(operator, arguments)
        return operator(*arguments, **(options or {}))


@pytest.mark.parametrize("name", OPERATORS)
def test_operators_pass_opcheck(name, device):
    function, *shapes = CASES[name]
    with Calls() as calls:
        both_passes(partial(function, ours), inputs_of(shapes, device))
    assert calls.seen
    for number, (operator, arguments) in enumerate(calls.seen.items()):
        # The operators of the backward pass have no gradients of their own.
        copies = [
            each.detach().requires_grad_(each.requires_grad and number == 0) if torch.is_tensor(each) else each
            for each in arguments
        ]
        quick = {} if IS_LONG else {"test_utils": ("test_schema", "test_autograd_registration", "test_faketensor")}
        torch.library.opcheck(operator, copies, **quick)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"] if IS_LONG else ["aot_eager"])
def test_all_compile_into_one_graph(backend, device, monkeypatch):
    monkeypatch.setenv("CPLUS_INCLUDE_PATH", f"{sys.base_prefix}/include", ":")  # where conda puts PyTorch's headers
    counts = [len(case) - 1 for case in OPERATORS.values()]

    def everything(*tensors):
        results, first = [], 0
        for (function, *_), count in zip(OPERATORS.values(), counts, strict=True):
            results.append(function(ours, *tensors[first : first + count]).flatten())
            first += count
        return torch.cat(results)

    inputs = inputs_of([shape for _, *shapes in OPERATORS.values() for shape in shapes], device)
    compiled = torch.compile(everything, fullgraph=True, backend=backend, dynamic=IS_LONG)
    torch.testing.assert_close(both_passes(compiled, inputs), both_passes(everything, inputs))


@pytest.mark.parametrize("name", ["rms_norm", "swiglu", "softmax", "attention"])
def test_a_cuda_graph_replays_both_passes(name, gpu):
    function, *shapes = CASES[name]
    inputs, graph = inputs_of(shapes, gpu), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        actual = both_passes(partial(function, ours), inputs)
    fresh = [each.detach().normal_().clone().requires_grad_() for each in inputs]
    graph.replay()
    torch.testing.assert_close(actual, both_passes(partial(function, ours), fresh))


X, IDS = torch.ones(2, 4), torch.zeros(2, dtype=torch.int64)
REFUSALS = {
    "attn_mask is not supported": lambda: attention(ours, X, X, X, attn_mask=X),
    "dropout_p is not supported": lambda: attention(ours, X, X, X, dropout_p=0.1),
    "is_causal is not supported with more": lambda: attention(ours, X, X[:1], X[:1], is_causal=True),
    "needs enable_gqa": lambda: attention(ours, X.expand(4, 2, 4), X.expand(2, 2, 4), X.expand(2, 2, 4)),
    "weight is not supported": lambda: ours.cross_entropy(X, IDS, X[0]),
    "label_smoothing is not supported": lambda: ours.cross_entropy(X, IDS, label_smoothing=0.1),
    "target of probabilities": lambda: ours.cross_entropy(X, X),
    "reduction is 'all'": lambda: ours.linear_cross_entropy(X, X, IDS, reduction="all"),
    r"target is \[1\], but must be \[2\]": lambda: ours.cross_entropy(X, IDS[:1]),
    "neither a class nor ignore_index": lambda: ours.cross_entropy(X, IDS + 4),
    "max_norm is not supported": lambda: ours.embedding(IDS, X, max_norm=1),
    "sparse is not supported": lambda: ours.embedding(IDS, X, sparse=True),
    "padding_idx is 2": lambda: ours.embedding(IDS, X, 2),
    "input is torch.float64": lambda: ours.gelu(X.double()),
    "weight is torch.bfloat16, but input is": lambda: ours.rms_norm(X, [4], X[0].bfloat16()),
    "must end in normalized_shape": lambda: ours.layer_norm(X, [2]),
    "frequencies requires a gradient": lambda: ours.rope(X[None, None], torch.ones(2, requires_grad=True)),
    "forward-mode": lambda: torch.func.jvp(ours.gelu, (X,), (X,)),
    "amsgrad is not supported": lambda: ours.AdamW([X], amsgrad=True),
    "maximize is not supported": lambda: ours.AdamW([{"params": [X], "maximize": True}]),
    "lr is -1": lambda: ours.AdamW([X], -1),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_what_is_not_supported_is_refused_by_name(message):
    with pytest.raises((RuntimeError, TypeError, ValueError), match=message):
        REFUSALS[message]()


@pytest.mark.parametrize("name", ["gelu", "linear_cross_entropy"])
def test_a_second_derivative_is_refused(name):
    function, *shapes = CASES[name]
    inputs = inputs_of(shapes, "cpu")
    with pytest.raises(RuntimeError, match="no autograd formula|create_graph"):
        torch.autograd.grad(function(ours, *inputs).sum(), inputs, create_graph=True)[0].sum().backward()


@pytest.mark.parametrize("kinds", [(ours.AdamW, torch.optim.AdamW), (torch.optim.AdamW, ours.AdamW)])
def test_adamw_follows_pytorchs_and_each_resumes_the_other(kinds, device):
    def train(optimiser, parameters):
        for _ in range(2):
            optimiser.zero_grad()
            sum(each.sin().sum() for each in parameters[:2]).backward()
            optimiser.step()

    actual = inputs_of([(3, 5), (), (2,)], device)
    expected = copy.deepcopy(actual)
    options = {"lr": 0.1, "betas": (0.8, 0.9), "eps": 0.01, "weight_decay": 0.3}
    first, second, plain = kinds[0](actual, **options), kinds[1](actual), torch.optim.AdamW(expected, **options)
    train(first, actual)
    second.load_state_dict(first.state_dict())
    train(second, actual)
    train(plain, expected)
    train(plain, expected)
    torch.testing.assert_close(actual, expected)


def test_the_package_itself_does_not_import_pytorch():
    assert run_python("import sys, tegula; print('torch' in sys.modules)").stdout == "False\n"
