"""PyTorch's tensors, autograd, streams and graphs."""

import contextlib
from collections.abc import Iterator

import numpy as np
import pytest
import tegula
import torch

from support import eventually, hold_up_the_stream, run_python


def test_a_gradient_is_never_lost_silently(device: str) -> None:
    weight, z = torch.ones(4, device=device, requires_grad=True), torch.ones(4, device=device)
    with pytest.raises(tegula.Error, match="add_to: x requires a gradient"):
        tegula.add_to(z, weight)
    loss = (weight * z).sum()
    with torch.no_grad():
        tegula.add_to(z, weight)
    assert z.tolist() == [2] * 4
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_inference_tensors_and_parameters_work(device: str) -> None:
    weight = torch.nn.Parameter(torch.ones(4, device=device))
    with torch.inference_mode():
        z = torch.ones(4, device=device)
        tegula.add_to(z, weight)
    assert z.tolist() == [2] * 4


def test_tensors_without_plain_memory_are_refused(device: str) -> None:
    z = torch.full((4,), 7.0, device=device)
    freed, shrunk = (torch.ones(8, device=device)[4:] for _ in range(2))
    freed.untyped_storage().resize_(0)
    shrunk.untyped_storage().resize_(16)
    negated = torch.ones(4, dtype=torch.complex64, device=device).conj().imag
    for x in [negated, z.to_sparse(), z.to("meta"), freed, shrunk, z]:
        with pytest.raises((RuntimeError, BufferError)):
            tegula.add_to(z, x)
    assert z.tolist() == [7] * 4


def test_an_older_pytorch_goes_through_capsules(device: str) -> None:
    class Older(torch.Tensor):
        __dlpack_c_exchange_api__ = None

    z = torch.ones(4, device=device)
    tegula.add_to(z.as_subclass(Older), torch.ones(4, device=device).as_subclass(Older))
    assert z.tolist() == [2] * 4


@pytest.mark.parametrize("version", [None, (1, 0)], ids=["legacy", "versioned"])
def test_exported_memory_outlives_its_tensor(device: str, version: tuple[int, int] | None) -> None:
    tensor = tegula.zeros((1024,), "bfloat16", device)
    tegula.add_to(tensor, torch.ones(1, dtype=torch.bfloat16, device=device))
    lent = torch.from_dlpack(tensor.__dlpack__(max_version=version))
    assert lent.data_ptr() == torch.from_dlpack(tensor).data_ptr()
    del tensor
    others = [tegula.zeros((1024,), "bfloat16", device) for _ in range(16)]
    assert (lent == 1).all() and not any(torch.from_dlpack(other).any() for other in others)


def test_an_import_is_released_after_its_last_use(gpu: str) -> None:
    z = torch.zeros(1 << 20, device=gpu)
    tegula.add_to(z, torch.zeros_like(z))
    before = torch.cuda.memory_allocated()
    tensor = tegula.from_dlpack(torch.ones_like(z))
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        hold_up_the_stream()
        tegula.add_to(z, tensor)
    del tensor
    torch.full_like(z, 7)
    assert torch.cuda.memory_allocated() > before
    side.synchronize()
    assert (z == 1).all()
    assert eventually(lambda: torch.cuda.memory_allocated() == before)


def test_exported_memory_is_reused_only_after_the_consumers_work(gpu: str) -> None:
    tensor, one = tegula.zeros((4096,), device=gpu), torch.ones(4096, device=gpu)
    tegula.add_to(tensor, one)
    hold_up_the_stream()
    tegula.add_to(tensor, one)
    with torch.cuda.stream(torch.cuda.Stream()):
        lent = torch.from_dlpack(tensor)
        hold_up_the_stream()
        copy = lent.clone()
        del tensor, lent
    others = [tegula.zeros((4096,), device=gpu) for _ in range(16)]
    torch.cuda.synchronize()
    assert (copy == 2).all() and len(others) == 16


@pytest.mark.parametrize("is_default", [True, False], ids=["default", "side"])
def test_a_call_is_queued_on_the_current_stream(gpu: str, is_default: bool) -> None:
    x, z = torch.zeros(2, 1024, device=gpu)
    tegula.add(z, x, x)
    (z.fill_(0) * 2).sum().item()  # PyTorch loads its kernels on first use, which waits
    stream = torch.cuda.default_stream() if is_default else torch.cuda.Stream()
    with torch.cuda.stream(stream):
        hold_up_the_stream()
        x.fill_(3)
        tegula.add(z, x, x)
        assert not stream.query()
        assert (z * 2 == 12).all()


def test_a_call_holds_no_memory_back_from_pytorch(gpu: str) -> None:
    z = torch.zeros(1 << 20, device=gpu)
    before = torch.cuda.memory_allocated()
    hold_up_the_stream()
    for _ in range(10):
        tegula.add_to(z, torch.ones_like(z))
        assert torch.cuda.memory_allocated() == before
    assert (z == 10).all()


def test_mixed_devices_are_refused(gpu: str) -> None:
    with pytest.raises(tegula.Error, match="add_to: x is on (cpu|check), but the call is on .*:0"):
        tegula.add_to(torch.ones(4, device=gpu), np.ones(4, np.float32))


def test_a_graph_replays_matmuls_and_keeps_its_temporaries(gpu: str) -> None:
    """Each kernel is first launched in the capture, and this softmax takes temporaries."""
    a, b = torch.zeros(2, 256, 256, device=gpu, dtype=torch.bfloat16)
    c, y = torch.zeros(2, 256, 256, device=gpu)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        tegula.matmul(c, a, b)
        with pytest.raises(tegula.Error, match="overlaps"):
            tegula.softmax(c, c)
        tegula.softmax(y.view(-1), (c / 16).view(-1))
    tegula.release_cached_memory()
    others = [tegula.zeros((size,), device=gpu) for size in (4, 8, 16, 32) * 4]
    for _ in range(2):
        a.normal_(), b.normal_()
        graph.replay()
        expected = (a.double() @ b.double() / 16).view(-1).softmax(0)
        torch.testing.assert_close(y.view(-1).double(), expected, rtol=1e-3, atol=0)
    assert not any(torch.from_dlpack(other).any() for other in others)


def test_a_graph_keeps_a_tegula_tensor_until_it_goes(gpu: str) -> None:
    z, stream, graph = torch.zeros(1 << 20, device=gpu), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        z.zero_()  # PyTorch's first capture allocates
    before = torch.cuda.memory_allocated()
    tensor, other = tegula.from_dlpack(torch.ones_like(z)), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        tegula.add_to(z, tensor)
    with torch.cuda.graph(other, stream=stream):
        tegula.add_to(z, tensor)
    del tensor
    torch.full_like(z, 7)
    other.replay()
    assert (z == 2).all() and torch.cuda.memory_allocated() > before
    del other
    assert eventually(lambda: torch.cuda.memory_allocated() == before)


def test_a_call_on_tegulas_own_tensors_joins_the_capture(gpu: str) -> None:
    x, graph = torch.zeros(8, device=gpu), torch.cuda.CUDAGraph()
    doubled, result = tegula.zeros((8,), device=gpu), tegula.zeros((8,), device=gpu)
    with torch.cuda.graph(graph):
        tegula.add(doubled, x, x)
        tegula.add(result, doubled, doubled)
    x.fill_(1)
    graph.replay()
    assert torch.from_dlpack(result).tolist() == [4] * 8


def test_dlpack_never_ruins_a_capture(gpu: str) -> None:
    z, stream, graph = torch.zeros(1 << 20, device=gpu), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    before = torch.cuda.memory_allocated()
    tensor = tegula.from_dlpack(torch.ones_like(z))
    with torch.cuda.stream(stream):
        lent = torch.from_dlpack(tensor)
    tegula.add_to(tensor, z)
    with torch.cuda.graph(graph, stream=stream):
        with pytest.raises(tegula.Error, match="being captured"):
            torch.from_dlpack(tensor)
        with pytest.raises(tegula.Error, match="being captured"):
            tegula.from_dlpack(z)
        del tensor, lent
        z.add_(1)
    graph.replay()
    assert (z == 1).all()
    assert eventually(lambda: torch.cuda.memory_allocated() < before + z.nbytes // 2)  # a graph has a little of its own


@pytest.mark.parametrize("is_captured", [False, True], ids=["eager", "graph"])
def test_a_failure_is_raised_once_by_a_later_call(gpu: str, is_captured: bool) -> None:
    y, table = torch.zeros(1, 4, device=gpu), torch.ones(2, 4, device=gpu)
    ids, graph = torch.tensor([2], device=gpu), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        tegula.embedding(y, table, ids)
    look_up = graph.replay if is_captured else lambda: tegula.embedding(y, table, ids)
    look_up()
    with pytest.raises(tegula.Error, match="past the table's last row"):
        tegula.synchronize()
    look_up()
    torch.cuda.synchronize()
    with pytest.raises(tegula.Error, match="an earlier one has failed.*past the table's last row"):
        tegula.add_to(table, y)
    ids.fill_(1)
    look_up()
    tegula.synchronize()
    assert y.tolist() == [[1] * 4]


def test_an_unseen_failure_is_printed_at_exit(gpu: str) -> None:
    code = "import numpy, tegula as t; t.embedding(t.empty((1, 4)), t.zeros((0, 4)), t.zeros((1,), 'int32'))"
    assert "past the table's last row" in run_python(code).stderr


def test_a_tensor_need_not_be_on_the_current_gpu() -> None:
    if torch.cuda.device_count() < 2:
        pytest.skip("no second GPU")
    x = torch.ones(4, device="cuda:1")
    shared = tegula.from_dlpack(x)
    tegula.add_to(shared, torch.ones_like(x))
    assert torch.from_dlpack(shared).tolist() == [2] * 4 and torch.cuda.current_device() == 0


def test_an_export_is_made_with_the_tensors_own_gpu_current(monkeypatch: pytest.MonkeyPatch) -> None:
    current = [0]

    @contextlib.contextmanager
    def on_gpu(index: int) -> Iterator[None]:
        current.append(index)
        yield
        current.pop()

    class OnSecondGpu:
        is_cuda, device = True, torch.device("cuda:1")

        def detach(self) -> object:
            return self

        def __dlpack__(self, **_: object) -> int:
            return current[-1]

    monkeypatch.setattr(torch.cuda, "device", on_gpu)
    assert tegula._libraries.export(OnSecondGpu(), "torch", 1) == 1 and current == [0]


def test_a_consumer_may_be_on_the_per_thread_default_stream(gpu: str) -> None:
    y = tegula.zeros((4,), "float32", gpu)
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.ones(4, device=gpu)
        hold_up_the_stream()
        tegula.add_to(y, x)
    seen = torch.from_dlpack(y.__dlpack__(stream=2))
    with torch.cuda.stream(torch.cuda.ExternalStream(2)):
        assert seen.tolist() == [1] * 4


def test_a_forked_child_is_told_that_it_cannot_use_the_gpu(gpu: str) -> None:
    code = """
import os, sys, tegula
y, x = tegula.zeros((4,), device="cuda"), tegula.zeros((4,), device="cuda")
if os.fork() == 0:
    try:
        tegula.add_to(y, x)
    except tegula.Error as error:
        print(error)
    sys.exit()
sys.exit(os.wait()[1] != 0)
"""
    result = run_python(code)
    assert "made by fork" in result.stdout and "tegula:" not in result.stderr and result.returncode == 0
