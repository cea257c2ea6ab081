"""The benchmark's cases at small sizes. They call the functions for training and serving, and compare with PyTorch."""

import os
import sys
from pathlib import Path

import pytest
import torch

BENCH = Path(__file__).parents[2] / "bench"
sys.path += [str(BENCH / "library"), str(BENCH / "peers")]

import run_races  # noqa: E402
from races import Setup  # noqa: E402

CASES = {f"{suite}: {name}": case for suite, cases in run_races.suites(0).items() for name, case in cases}
if "TEGULA_LONG_TESTS" not in os.environ:
    # Each case of `gradients` compiles C++, and at small sizes those of `training` differ only in their peers.
    slow = [name for name in CASES if name.startswith(("gradients", "training"))]
    for name in set(slow) - {"gradients: stencil", "training: Qwen3-0.6B, beside eager"}:
        del CASES[name]


@pytest.mark.parametrize("name", CASES)
def test_tegula_and_plain_pytorch_are_right(name, device):
    race = run_races.checked(CASES[name], Setup(device, is_small=True))
    if "PyTorch" in race.peers:
        results = race.peers["PyTorch"]()()
        assert "PyTorch" in race.unchecked or race.mismatch(results) == ""


def test_a_wrong_peer_is_left_out_and_the_fastest_other_makes_the_row():
    race = run_races.checked(CASES["cpu-torch: softmax f32 4096 x 4096"], Setup("cpu", is_small=True))
    right = race.peers["PyTorch"]()
    works = {"slow": lambda: right(), "fast": lambda: right(), "wrong": lambda: right() * 1.001}
    race.peers = {name: lambda work=work: work for name, work in works.items()}
    seconds = {race.ours: 1.0, works["slow"]: 3.0, works["fast"]: 2.0, works["wrong"]: 0.5}
    (row,) = run_races.run("case", race, lambda work, turns, _: [seconds[work]] * turns, True)["rows"]
    assert (row["peer"], set(row["ours"]), set(row["theirs"])) == ("fast", {1.0}, {2.0})
    assert "wrong is left out: ValueError: element" in row["notes"][1]
    assert "is nan" in race.mismatch([torch.full_like(race.outputs[0], torch.nan)])


def test_each_seed_draws_sixty_other_shapes():
    first, second = ({name for name, _ in run_races.suites(seed)["shapes"]} for seed in (1, 2))
    assert len(first) == len(second) == 60 and len(first & second) < 5
