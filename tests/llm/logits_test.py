"""Logits against transformers, on checkpoints with random weights."""

import json
import subprocess
import unittest
from pathlib import Path

from support import PROGRAMS, Test, require

require("torch", "transformers")
from make_checkpoints import CASES, write_checkpoint  # noqa: E402


def compare(folder: Path) -> subprocess.CompletedProcess:
    result = subprocess.run([PROGRAMS / "tegula-llm-compare-logits", folder], capture_output=True, text=True)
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
        for name in (name for name, case in CASES.items() if case.is_default):
            with self.subTest(name):
                write_checkpoint(CASES[name], self.scratch / name)
                self.assertEqual(compare(self.scratch / name).returncode, 0)
                if "rope_scaling" in CASES[name].config:  # the tolerance must not hide the scaling
                    unscaled = {"rope_theta": CASES[name].config["rope_theta"]}
                    self.assert_fails_with(self.scratch / name, rope_scaling=None, rope_parameters=unscaled)

    def test_the_comparison_notices_a_slightly_wrong_rotation(self) -> None:
        write_checkpoint(CASES["qwen3"], self.scratch)
        self.assert_fails_with(self.scratch, rope_parameters={"rope_theta": 5e5})


if __name__ == "__main__":
    unittest.main()
