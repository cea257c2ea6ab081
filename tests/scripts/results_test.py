"""Runs scripts/results.py on a copy of the manual."""

import json
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]
CARD = "NVIDIA H200"


class Results(unittest.TestCase):
    def setUp(self) -> None:
        self.root = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.root)
        for folder in ("docs", "scripts"):
            shutil.copytree(ROOT / folder, self.root / folder)
        shutil.copy(ROOT / "README.md", self.root)
        self.page = self.root / "docs/reference/performance.md"

    def error_of(self, *arguments: str) -> str:
        command = [sys.executable, "scripts/results.py", *arguments]
        run = subprocess.run(command, cwd=self.root, capture_output=True, text=True, check=False)
        self.assertEqual(run.returncode, 1 if run.stderr else 0)
        return run.stderr

    def add(self, suite: str, device: str = CARD, **figures: object) -> str:
        row: dict[str, Any] = {"suite": suite, "case": "a new case", "peer": "copy", "unit": "GB/s", "ours": 150.0}
        row |= {"theirs": 120.0, "ratio": 1.25, "interval": [1.2, 1.3]} | figures
        (self.root / "run.json").write_text(json.dumps({"commit": "abc", "device": device, "rows": [row]}))
        return self.error_of("add", "run.json", "--version", "9.9", "--software", "driver 1")

    def test_a_figure_edited_in_a_page_fails_the_check_until_it_is_written_again(self) -> None:
        text = self.page.read_text()
        self.page.write_text(text.replace("| cuBLAS | TFLOP/s | ", "| cuBLAS | TFLOP/s | 9", 1))
        self.assertIn("| cuBLAS | TFLOP/s | 9", self.error_of("check"))
        self.assertEqual(self.error_of("write"), "")
        self.assertEqual(self.page.read_text(), text)

    def test_a_changed_result_makes_the_readme_the_page_and_the_plot_stale(self) -> None:
        path = self.root / "docs/results/nvidia-h200.json"
        file = json.loads(path.read_text())
        next(run for run in file["runs"] if run["suite"] == "general")["rows"][0]["ratio"] = 0.001
        path.write_text(json.dumps(file))
        error = self.error_of("check")
        for name in ("README.md", "performance.md", "general.svg"):
            self.assertIn(name, error)

    def test_a_run_replaces_its_suite_on_its_own_device_only(self) -> None:
        self.assertEqual(self.add("safety", device="Another card"), "")
        self.assertIn("Another card; driver 1; Tegula 9.9.", self.page.read_text())
        self.assertIn("| unchecked twin |", self.page.read_text())
        self.assertEqual(self.add("safety"), "")
        self.assertNotIn("| unchecked twin |", self.page.read_text())
        self.assertIn("| a new case | copy | GB/s | 150 | 120 | 1.25 | 1.20 to 1.30 |", self.page.read_text())
        self.assertIn("| 9.9 | 1 | 1.25 | 1.25 | 1.25 to 1.25 |", (self.root / "README.md").read_text())
        self.assertEqual(self.error_of("check"), "")

    def test_a_page_can_show_the_notes_of_a_suite(self) -> None:
        self.assertEqual(self.add("serve", notes=["one", "another"]), "")
        self.assertIn("| a new case | one |\n| a new case | another |\n", self.page.read_text())

    def test_a_missing_peer_gets_no_ratio(self) -> None:
        self.assertEqual(self.add("cpu", device="A CPU", theirs=None, ratio=None, interval=[None, None]), "")
        self.assertIn("| a new case | copy | GB/s | 150 |\n", self.page.read_text())

    def test_a_suite_that_no_page_shows_is_an_error(self) -> None:
        self.assertIn("<!-- results: tables novel -->", self.add("novel"))


if __name__ == "__main__":
    unittest.main()
