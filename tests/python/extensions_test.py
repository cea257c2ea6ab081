"""Users' own modules: the example's operator, and the probe's unusual functions."""

import importlib
import re
import weakref
from pathlib import Path

import my_kernels
import numpy as np
import probe
import pytest
import tegula
import torch

from support import eventually, hold_up_the_stream, run_python

ROOT = Path(__file__).parents[2]


def layer(x: torch.Tensor) -> torch.Tensor:
    return my_kernels.leaky_relu(x.T * 2, 0.25) + 1


def reference(x: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.leaky_relu(x.T * 2, 0.25) + 1


def test_the_operator_meets_pytorchs_rules(device: str) -> None:
    x = torch.randn(5, 7, device=device, requires_grad=True)
    assert set(torch.library.opcheck(my_kernels.leaky_relu, (x, 0.25)).values()) == {"SUCCESS"}


def test_the_operator_compiles_with_its_gradient(device: str) -> None:
    # Inductor's CPU code takes long to build, and treats a custom operator as its GPU code does.
    compiled = torch.compile(layer, fullgraph=True, backend="inductor" if device == "cuda" else "aot_eager")
    x = torch.randn(30, 50, device=device, requires_grad=True)
    actual, expected = compiled(x), reference(x)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(torch.autograd.grad(actual.sum(), x), torch.autograd.grad(expected.sum(), x))


def test_the_operator_runs_in_the_compilers_cuda_graphs(gpu: str) -> None:
    compiled = torch.compile(layer, fullgraph=True, mode="reduce-overhead")
    for _ in range(4):
        x = torch.randn(30, 50, device=gpu)
        torch.testing.assert_close(compiled(x), reference(x))
    assert torch._inductor.cudagraph_trees.get_manager(0, create_if_none_exists=False).new_graph_id().id > 0


def test_the_operator_and_the_library_share_a_graph(gpu: str) -> None:
    x, y, graph = torch.zeros(30, 50, device=gpu), torch.zeros(50, 30, device=gpu), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        tegula.softmax(y, layer(x))
    for _ in range(2):
        x.normal_()
        graph.replay()
        torch.testing.assert_close(y, reference(x).softmax(-1))


def test_modules_share_tensors_checks_and_errors(device: str) -> None:
    x, y = tegula.zeros((8,), device=device), torch.zeros(8, device=device)
    probe.ones(x)
    tegula.add_to(y, x)
    assert y.tolist() == [1] * 8
    with pytest.raises(tegula.Error, match="kernels.cpp:.*overlaps"):
        my_kernels.leaky(torch.from_dlpack(x), x, 1)
    with pytest.raises(tegula.Error, match=r"probe.cpp:\d+: .*out of range"):
        probe.shifted(y, x, 1)
        tegula.synchronize()
    with pytest.raises(TypeError, match="leaky: argument 2 is float64, but must be float32"):
        my_kernels.leaky(y, y.double(), 1)
    with pytest.raises(TypeError, match="ones: y is int32, but must be float32 or bfloat16"):
        probe.ones(y.int())
    with pytest.raises(IndexError):
        probe.fill_with_first(y, y[:0])


def test_a_module_with_its_own_copy_of_the_library_is_refused() -> None:
    if importlib.util.find_spec("stray") is None:
        pytest.skip("the probe was built without STATIC_TEGULA")
    assert "another copy of Tegula" in run_python("import stray").stderr


def test_a_module_may_be_imported_before_tegula_and_pytorch() -> None:
    assert run_python("import probe, torch; probe.keep()").returncode == 0


def test_a_stored_view_keeps_its_array() -> None:
    x, y = np.arange(4, dtype=np.float32), np.zeros(4, np.float32)
    watch = weakref.ref(x)
    probe.keep(x)
    del x
    probe.copy_kept(y)
    assert watch() is not None and y.tolist() == [0, 1, 2, 3]
    probe.keep(None)
    assert eventually(lambda: watch() is None)


@pytest.mark.parametrize("name", ["fill_with_first", "copy_after_waiting"])
def test_a_function_that_waits_stays_in_the_streams_order(gpu: str, name: str) -> None:
    x, y = torch.zeros(2, 8, device=gpu)
    getattr(probe, name)(y, x.fill_(1))
    with torch.cuda.stream(torch.cuda.Stream()):
        hold_up_the_stream()
        getattr(probe, name)(y, x.fill_(3))
        assert y.tolist() == [3] * 8
    with torch.cuda.graph(torch.cuda.CUDAGraph()), pytest.raises(tegula.Error, match="capture"):
        getattr(probe, name)(y, x.fill_(3))


def blocks_of(page: str, language: str) -> list[str]:
    return re.findall(rf"```{re.escape(language)}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", ["reference/python.md", "tutorials/11-pytorch.md"])
def test_the_manuals_code_is_from_tested_files_or_runs(page: str) -> None:
    files = [*(ROOT / "examples/pytorch").rglob("*.*"), ROOT / "tests/python/probe/probe.cpp"]
    texts = [path.read_text() for path in files if path.suffix in (".cpp", ".py", ".txt", ".toml")]
    for block in blocks_of(page, "c++") + blocks_of(page, "cmake") + blocks_of(page, "toml"):
        assert any(block in text for text in texts), block
    programs = [block for block in blocks_of(page, "python") if not any(block in text for text in texts)]
    assert programs
    for program in programs:
        exec(program, {})


def test_the_manual_names_every_function() -> None:
    page = (ROOT / "docs/reference/python.md").read_text()
    assert [name for name in dir(tegula) if name[0] != "_" and not re.search(rf"`(tegula\.)?{name}\b", page)] == []
