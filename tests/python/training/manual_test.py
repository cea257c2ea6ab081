"""The code on the pages about training in PyTorch runs, or is part of an example that does."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]


@pytest.mark.parametrize("page", ["reference/torch.md", "tutorials/12-training.md"])
def test_each_program_runs(page):
    example = (ROOT / "examples/training/own_kernel.py").read_text()
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    programs = [block for block in blocks if block not in example]
    assert programs
    for program in programs:
        exec(program, {})
