"""tegula.torch.custom_op. Each source takes seconds to compile, so the tests share them."""

import inspect
import os
import runpy
import shutil
from pathlib import Path

import pytest
import tegula
import torch
from tegula.torch import custom_op
from torch import Tensor

ROOT = Path(__file__).parents[3]
SOURCE = """
#include "factor.hpp"
const tg::Kernel mix{"mix", [](tg::Out<float, 1> y, tg::Out<int, 1> signs, tg::In<float, 1> a, tg::Scalar<float> shift,
                               tg::In<float, 1> b, tg::Const<int> times, tg::Const<bool> nudges) {
  const auto product = a.load_like(y) * tg::tanh(b.load_like(y) + shift) * float(factor * times);
  y.store(nudges ? tg::bitcast<float>(tg::bitcast<int>(product) + 1) : product);
  signs.store(tg::cast<int>(product > 0));
}};
tg::Launch mixed(tg::TensorView<float> y, tg::TensorView<int> signs, tg::TensorView<const float> a, float shift,
                 const tg::TensorView<const float>& b, std::int8_t times, bool nudges) {
  return mix(y.partition({4}), signs.partition({4}), a, shift, b, times, nudges);
}
"""


def allocate(a: Tensor, shift: float, b: Tensor, times: int = 1, nudges: bool = False) -> tuple[Tensor, Tensor]:
    return a.new_empty(a.shape), a.new_empty(a.shape, dtype=torch.int32)


def plain(a, shift, b, times=1):
    y = a * torch.tanh(b + shift) * 2 * times
    return y, (y > 0).int()


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source") / 'a "name"; $(with) marks'
    folder.mkdir()
    (folder / "factor.hpp").write_text("constexpr int factor = 2;")
    (folder / "mix.cpp").write_text(SOURCE)
    return folder / "mix.cpp"


@pytest.fixture(scope="module")
def mix(file):
    return custom_op("tests::mix", file, function="mixed")(allocate)


def both_passes(function, *arguments):
    y, signs = function(*arguments)
    leaves = [each for each in arguments if torch.is_tensor(each) and each.requires_grad]
    return [y, signs, *torch.autograd.grad((y * y).sum(), leaves)]


def test_gradients_go_to_the_inputs_that_need_them(mix, device):
    a, b = torch.randn(2, 7, device=device).requires_grad_()
    for arguments in [(a, 0.5, b), (a.detach(), 0.5, b, 3), (a, 0.5, a), (a[1:], 0.5, a[:-1]), (a[:0], 0.5, b[:0])]:
        torch.testing.assert_close(both_passes(mix, *arguments), both_passes(plain, *arguments))
    torch.testing.assert_close(mix(b=b, a=a, shift=1, times=2), plain(a, 1, b, 2))


def test_it_passes_opcheck_compiles_and_follows_autocast(mix, device):
    a, b = (torch.randn(7, device=device, requires_grad=True) for _ in range(2))
    torch.library.opcheck(mix, (a, 0.5, b, 3))
    compiled = torch.compile(lambda *each: mix(*each), fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(both_passes(compiled, a, 0.5, b), both_passes(plain, a, 0.5, b))
    with torch.autocast(device, torch.bfloat16):
        torch.testing.assert_close(mix(a.bfloat16(), 0.5, b), plain(a.bfloat16().float(), 0.5, b))


def test_bad_arguments_and_a_missing_rule_are_named(mix):
    a = torch.ones(4, requires_grad=True)
    with pytest.raises(TypeError, match="tests::mix: b is float64, but must be float32"):
        mix(a, 0.5, a.double())
    with pytest.raises(tegula.Error, match="times is 128, but its C.. type holds from -128 to 127"):
        mix(a, 0.5, a, 128)
    y, _ = mix(a, 0.5, a, nudges=True)
    with pytest.raises(tegula.Error, match=r"mix\.cpp:6: "):
        y.sum().backward()


def test_a_result_that_python_fills_from_an_input_has_no_gradient(mix, file):
    @custom_op("tests::filled", file, function="mixed")
    def filled(a: Tensor, shift: float, b: Tensor, times: int, nudges: bool) -> tuple[Tensor, Tensor]:
        return a.clone(), a.int()

    with pytest.raises(NotImplementedError, match="computes a result from an input"):
        both_passes(filled, torch.ones(4, requires_grad=True), 0.5, torch.ones(4), 1, False)


def test_the_two_signatures_must_agree(mix, file):
    def short(a: Tensor, shift: int) -> Tensor:
        return a

    with pytest.raises(TypeError, match=r"takes \(output, output, input, float, .* gives \(output, input, int\)"):
        custom_op("tests::short", file, function="mixed")(short)
    with pytest.raises(ValueError, match="must have a namespace"):
        custom_op("mix", file)
    with pytest.raises(ValueError, match="for a file, pass a pathlib.Path"):
        custom_op("tests::named", "mix.cpp")(allocate)


def test_a_compile_error_names_the_line_of_the_script():
    line = inspect.currentframe().f_lineno + 2
    source = """
    #error this line is wrong
    """
    with pytest.raises(tegula.Error, match=rf"custom_test\.py:{line}:\d+: error: .*this line is wrong"):
        custom_op("tests::wrong", source)(allocate)


def test_a_source_is_compiled_again_only_when_it_or_a_header_changes(file, tmp_path, monkeypatch):
    """The compiler here only preprocesses after its first library."""
    compiler, copy = tmp_path / "compiler", Path(shutil.copytree(file.parent, tmp_path / "copy")) / file.name
    once = 'case "$*" in *-shared*) mkdir "$0.used" 2>/dev/null || { echo compiled again; exit 1; } ;; esac'
    compiler.write_text(f'#!/bin/sh\n{once}\nexec g++ "$@"\n')
    compiler.chmod(0o755)
    tegula.add(torch.ones(1), torch.ones(1), torch.ones(1))  # the device reads TEGULA_CXX at its first use
    monkeypatch.setenv("TEGULA_CXX", str(compiler))
    monkeypatch.setenv("TEGULA_CACHE_DIR", str(tmp_path / "cache"))
    a = torch.randn(4, requires_grad=True)
    for _ in range(2):
        again = custom_op("tests::again", copy, function="mixed")(allocate)
        torch.testing.assert_close(both_passes(again, a, 0.5, a), both_passes(plain, a, 0.5, a))
    copy.with_name("factor.hpp").write_text("constexpr int factor = 3;")
    with pytest.raises(tegula.Error, match="compiled again"):
        custom_op("tests::again", copy, function="mixed")(allocate)


def test_the_example_has_pytorchs_gradients(capsys):
    runpy.run_path(os.fspath(ROOT / "examples/training/own_kernel.py"))
    assert "are PyTorch's" in capsys.readouterr().out
