#!/usr/bin/env python3
"""Draws an SVG for each suite in tegula-bench's JSON: a bar for each case's ratio to its peer, with its interval."""

import argparse
import json
import math
import re
import sys
from pathlib import Path
from typing import Any

Row = dict[str, Any]


def is_positive(figure: object) -> bool:
    return isinstance(figure, int | float) and 0 < figure < math.inf


def read_suites(results: dict[str, Any]) -> dict[str, list[Row]]:
    """The rows of each suite in tegula-bench's JSON."""
    suites: dict[str, list[Row]] = {}
    for row in results["rows"]:
        if not re.fullmatch(r"\w[\w-]*", row["suite"]):
            raise ValueError(f"the suite {row['suite']!r} cannot name a file")
        suites.setdefault(row["suite"], []).append(row)
    if not suites:
        raise ValueError("it has no rows")
    return suites


def draw(path: Path, title: str, rows: list[Row], description: str = "") -> None:
    """Bars start at 0, so that their lengths are in proportion. The description goes into the file's metadata."""
    for row in rows:
        if not all(map(is_positive, (row["ratio"], *row["interval"]))):
            raise ValueError(f"the ratio and interval of {row['case']!r} must be positive numbers")
    try:  # only here, since checking the manual's tables needs none of it
        from matplotlib import rc_context
        from matplotlib.figure import Figure
    except ImportError:
        sys.exit("plots need matplotlib: install it, or run `make docs` and use build/docs/venv/bin/python")

    # Text stays text, and the salt makes the same rows give the same bytes.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "tegula", "font.size": 9, "text.parse_math": False}):
        figure = Figure(figsize=(8, 0.9 + 0.22 * len(rows)), layout="constrained")
        axes = figure.subplots()
        places = range(len(rows))
        for place, row in enumerate(rows):
            axes.barh(place, row["ratio"], color="#3b7dc4", gid=f"bar-{place}")
        axes.hlines(places, *zip(*(row["interval"] for row in rows), strict=True), color="black")
        axes.axvline(1, color="black", linestyle="--", linewidth=0.8)
        axes.set_yticks(places, [row["case"] for row in rows])
        axes.set_ylim(len(rows) - 0.4, -0.6)
        axes.secondary_yaxis("right").set_yticks(places, [f"{row['ratio']:.2f}" for row in rows])
        axes.set_title(title)
        peers = " or ".join(dict.fromkeys(row["peer"] for row in rows))
        axes.set_xlabel(f"Speed relative to {peers}, with its 95% interval")
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, metadata={"Date": None, "Title": title, "Description": description})


def main() -> None:
    """Runs the command."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the file that tegula-bench --json wrote")
    parser.add_argument("folder", type=Path, help="where to write SUITE.svg")
    arguments = parser.parse_args()
    try:
        results = json.loads(arguments.results.read_bytes())
        for suite, rows in read_suites(results).items():
            path = arguments.folder / f"{suite}.svg"
            draw(path, f"{suite}: {results['device']}", rows)
            print(path)
    except OSError as error:
        sys.exit(str(error))
    except KeyError as error:
        sys.exit(f"{arguments.results}: it has no field {error}, so it is not tegula-bench's JSON")
    except (TypeError, ValueError) as error:
        sys.exit(f"{arguments.results}: not tegula-bench's JSON: {error}")


if __name__ == "__main__":
    main()
