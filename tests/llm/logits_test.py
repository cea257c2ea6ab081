"""Logits against transformers, on checkpoints with random weights."""

import json
import os
import subprocess
import unittest
from dataclasses import replace
from pathlib import Path

from support import IS_LONG, PROGRAMS, Test, require

require("torch", "transformers")
from make_checkpoints import CASES, write_checkpoint  # noqa: E402

# One for each path through a batch step. The long tests check every checkpoint in batches.
BATCHED = {"qwen3", "qwen2-windows", "qwen3-moe-one-dense-layer", "qwen3-moe-gptq"}


def compare(folder: Path, batches: bool = False, **variables: str) -> subprocess.CompletedProcess:
    command = [PROGRAMS / "tegula-llm-compare-logits", *([] if batches else ["--alone"]), folder]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
    print(result.stdout, end="")
    return result


class RandomWeights(Test):
    def assert_fails_with(self, folder: Path, **settings: object) -> None:
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | settings))
        result = compare(folder)
        self.assertEqual(result.returncode, 1)
        self.assertRegex(result.stdout, "FAIL.*prefill")

    def test_every_checkpoint_matches(self) -> None:
        for name in (name for name, case in CASES.items() if case.is_default and (case.is_in_ci or IS_LONG)):
            with self.subTest(name):
                write_checkpoint(CASES[name], self.scratch / name)
                self.assertEqual(compare(self.scratch / name, IS_LONG or name in BATCHED).returncode, 0)
                if "rope_scaling" in CASES[name].config:  # the tolerance must not hide the scaling
                    unscaled = {"rope_theta": CASES[name].config["rope_theta"]}
                    self.assert_fails_with(self.scratch / name, rope_scaling=None, rope_parameters=unscaled)

    def test_a_gpus_kernels_and_steps_match_in_the_interpreter_of_its_code(self) -> None:
        more = ["qwen2", "qwen3-fp8", "qwen3-moe-gptq"] if IS_LONG else []
        for name in ["mistral", *more]:
            write_checkpoint(
                CASES[name] if IS_LONG else replace(CASES[name], prompt_tokens=50, steps=28), self.scratch / name
            )
            self.assertEqual(compare(self.scratch / name, True, TEGULA_DEVICE="threads_90").returncode, 0)

    def test_the_comparison_notices_a_slightly_wrong_rotation(self) -> None:
        write_checkpoint(CASES["qwen3"], self.scratch)
        self.assert_fails_with(self.scratch, rope_parameters={"rope_theta": 5e5})


if __name__ == "__main__":
    unittest.main()
