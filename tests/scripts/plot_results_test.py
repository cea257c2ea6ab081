"""Runs scripts/plot_results.py as its users do."""

import importlib.util
import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

SCRIPT = Path(__file__).parents[2] / "scripts" / "plot_results.py"


def row(suite: str, case: str, ratio: float) -> dict[str, Any]:
    """As tegula-bench writes it."""
    figures = {"ours": 100 * ratio, "theirs": 100, "ratio": ratio, "interval": [ratio * 0.99, ratio * 1.01]}
    return {"suite": suite, "case": case, "peer": "copy", "unit": "GB/s"} | figures


def width_of(rectangle: ElementTree.Element) -> float:
    """Of an SVG path that starts "M left top L right top"."""
    words = rectangle.attrib["d"].split()
    return float(words[4]) - float(words[1])


class PlotResults(unittest.TestCase):
    """The plots, and the refusals."""

    def plot(self, results: object) -> tuple[str, dict[str, ElementTree.Element]]:
        """What it wrote to standard error, and its files."""
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "results.json")
            path.write_text(json.dumps(results))
            run = subprocess.run([sys.executable, SCRIPT, path, folder], capture_output=True, text=True, check=False)
            self.assertEqual(run.returncode, 1 if run.stderr else 0)
            return run.stderr, {plot.name: ElementTree.parse(plot).getroot() for plot in Path(folder).glob("*.svg")}

    @unittest.skipUnless(importlib.util.find_spec("matplotlib"), "needs matplotlib, as in build/docs/venv")
    def test_each_suite_gets_bars_in_proportion(self) -> None:
        rows = [row("memory", "a < $b$ & c", 0.5), row("gemm", "cube", 1.0), row("memory", "sum", 2.0)]
        _, plots = self.plot({"device": "A card", "rows": rows})
        self.assertEqual(set(plots), {"memory.svg", "gemm.svg"})
        half, double = (width_of(plots["memory.svg"].find(f".//*[@id='bar-{place}']/*")) for place in (0, 1))
        self.assertAlmostEqual(double / half, 4, places=2)
        self.assertLessEqual({"a < $b$ & c", "2.00", "memory: A card"}, set(plots["memory.svg"].itertext()))

    def test_other_files_are_refused_with_the_cause(self) -> None:
        for results, cause in [
            ({"device": "A card"}, "no field 'rows'"),
            ([], "not tegula-bench's JSON"),
            ({"device": "A card", "rows": [row("memory", "sum", 0)]}, "must be positive numbers"),
            ({"device": "A card", "rows": [row("../memory", "sum", 1)]}, "cannot name a file"),
        ]:
            error, plots = self.plot(results)
            self.assertIn(cause, error)
            self.assertEqual(plots, {})


if __name__ == "__main__":
    unittest.main()
