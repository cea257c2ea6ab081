#!/usr/bin/env python3
"""Draws an SVG for each suite in tegula-bench's JSON: a bar for each case's ratio to its peer, with its interval."""

import argparse
import json
import math
import re
import statistics
import sys
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

ROW_HEIGHT = 24
TOP = 56
BOTTOM = 44
PLOT_WIDTH = 400
CHARACTER_WIDTH = 7  # a little over the font's average, since a script cannot measure text
STYLE = (
    "text{font:12px sans-serif;fill:#1f2328}.title{font-size:15px;font-weight:bold}.note{fill:#59636e}"
    ".end{text-anchor:end}.middle{text-anchor:middle}.bar{fill:#3b7dc4}.grid{stroke:#d8dee4}"
    ".peer{stroke:#1f2328;stroke-dasharray:4 3}.interval{stroke:#1f2328;stroke-width:1.5}"
)


@dataclass(frozen=True)
class Case:
    """One row of the results."""

    name: str
    ratio: float
    low: float
    high: float
    rates: str


def read_case(row: dict[str, Any]) -> Case:
    """Raises ValueError for figures that cannot be drawn."""
    low, high = row["interval"]
    figures = (row["ours"], row["theirs"], row["ratio"], low, high)
    if not all(isinstance(figure, int | float) and 0 < figure < math.inf for figure in figures):
        raise ValueError(f"the rates, ratio and interval of {row['case']!r} must be positive numbers")
    rates = f"{row['ours']:.4g} against {row['peer']}'s {row['theirs']:.4g} {row['unit']}"
    return Case(str(row["case"]), row["ratio"], low, high, rates)


def read_suites(path: Path) -> tuple[str, dict[str, list[Case]]]:
    """The card, and the cases of each suite."""
    results = json.loads(path.read_bytes())
    suites: dict[str, list[Case]] = {}
    for row in results["rows"]:
        if not re.fullmatch(r"\w[\w-]*", row["suite"]):
            raise ValueError(f"the suite {row['suite']!r} cannot name a file")
        suites.setdefault(row["suite"], []).append(read_case(row))
    if not suites:
        raise ValueError("it has no rows")
    return str(results["device"]), suites


def tick_step(reach: float) -> float:
    """A round step that gives at most 7 ticks."""
    power = 10 ** math.floor(math.log10(reach / 7))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power * 7 >= reach)


def text(x: float, y: float, words: str, kind: str = "") -> str:
    """An SVG text element."""
    return f'<text x="{x:.1f}" y="{y:.1f}" class="{kind}">{escape(words)}</text>'


def line(x1: float, y1: float, x2: float, y2: float, kind: str) -> str:
    """An SVG line element."""
    return f'<line x1="{x1:.1f}" y1="{y1:.1f}" x2="{x2:.1f}" y2="{y2:.1f}" class="{kind}"/>'


def draw(suite: str, device: str, cases: list[Case]) -> str:
    """Bars start at 0, so that their lengths are in proportion."""
    reach = max(1, *(max(case.ratio, case.high) for case in cases))
    step = tick_step(reach)
    ticks = math.ceil(reach / step)
    left = 20 + CHARACTER_WIDTH * max(len(case.name) for case in cases)
    right = left + PLOT_WIDTH
    width = right + 64 + CHARACTER_WIDTH * max(len(case.rates) for case in cases)
    base = TOP + ROW_HEIGHT * len(cases)

    def x_of(ratio: float) -> float:
        return left + PLOT_WIDTH * ratio / (ticks * step)

    mean = statistics.geometric_mean(case.ratio for case in cases)
    title = f"{suite}: geometric mean {mean:.3f}"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{base + BOTTOM}" role="img">',
        f"<title>{escape(title)}</title><style>{STYLE}</style>",
        '<rect width="100%" height="100%" fill="white"/>',
        text(12, 22, title, "title"),
        text(12, 40, device, "note"),
        text((left + right) / 2, base + 34, "Tegula's speed over the peer's, with its 95% interval", "middle note"),
    ]
    for tick in (index * step for index in range(ticks + 1)):
        parts += [line(x_of(tick), TOP, x_of(tick), base, "grid"), text(x_of(tick), base + 16, f"{tick:g}", "middle")]
    for index, case in enumerate(cases):
        y = TOP + ROW_HEIGHT * (index + 0.5)
        parts += [
            text(left - 8, y + 4, case.name, "end"),
            f'<rect x="{left}" y="{y - 8:.1f}" width="{x_of(case.ratio) - left:.1f}" height="16" class="bar"/>',
            line(x_of(case.low), y, x_of(case.high), y, "interval"),
            text(right + 10, y + 4, f"{case.ratio:.3f}"),
            text(right + 54, y + 4, case.rates, "note"),
        ]
    return "\n".join([*parts, line(x_of(1), TOP - 4, x_of(1), base, "peer"), "</svg>\n"])


def main() -> None:
    """Runs the command."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the file that tegula-bench --json wrote")
    parser.add_argument("folder", type=Path, help="where to write SUITE.svg")
    arguments = parser.parse_args()
    try:
        device, suites = read_suites(arguments.results)
        arguments.folder.mkdir(parents=True, exist_ok=True)
        for suite, cases in suites.items():
            path = arguments.folder / f"{suite}.svg"
            path.write_text(draw(suite, device, cases), encoding="utf-8")
            print(path)
    except OSError as error:
        sys.exit(str(error))
    except KeyError as error:
        sys.exit(f"{arguments.results}: it has no field {error}, so it is not tegula-bench's JSON")
    except (TypeError, ValueError) as error:
        sys.exit(f"{arguments.results}: not tegula-bench's JSON: {error}")


if __name__ == "__main__":
    main()
