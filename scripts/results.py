#!/usr/bin/env python3
"""Keeps the manual's tables and plots of speed equal to the result files in docs/results, one for each device.

A page asks for a block with a line `<!-- results: KIND NAME -->`, and ends it with `<!-- end -->`.
"""

import argparse
import difflib
import hashlib
import json
import re
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from plot_results import Row, draw, is_positive, read_suites

Run = dict[str, Any]  # one suite's rows, with what they were measured on

ROOT = Path(__file__).resolve().parents[1]
FOLDER = ROOT / "docs/results"
PAGES = [ROOT / "README.md", ROOT / "docs/reference/performance.md"]
BLOCK = re.compile(r"(<!-- results: (\w+) (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
MAIN_DEVICE = "NVIDIA H200"  # of the plots, and of the headlines whose suites have run on it


@dataclass(frozen=True)
class Headline:
    """The geometric mean of the cases of a suite whose names match a pattern."""

    subject: str
    peer: str
    suite: str
    cases: str = ""
    is_in_readme: bool = True


HEADLINES = [
    Headline("Kernels as users write them", "Triton", "general"),
    Headline("The same, without the one where Triton is very slow", "Triton", "general", "^(?!tf32 matmul, B KxN)"),
    Headline("The library's matmul, on shapes that it was not tuned for", "cuBLAS", "shapes"),
    Headline("The library's matmul, on the shapes that its choice of tiles was fitted to", "cuBLAS", "gemm"),
    Headline(
        "The library's attention, on scores that never move the running maximum", "cuDNN", "attention", "^(?!.*q x 8)"
    ),
    Headline("The library's attention, on scores 8 times as large", "cuDNN", "attention", "q x 8"),
    Headline(
        "Add, softmax, norms, transpose, sum and decode attention", "A device copy", "memory", "^(?!.*(131072|dropout))"
    ),
    Headline("Softmax and norms on rows of 131,072", "A device copy", "memory", "131072"),
    Headline("Add, softmax, matmul and attention", "The same with no checks or masks", "safety"),
    Headline("Add, softmax and matmul", "The same through Tile IR", "tileir", "^(?!attention)", is_in_readme=False),
    Headline(
        "Decoding Qwen3 0.6B to 32B, at a context of 512", "A pure read of the weights and cache", "decode", "at 512"
    ),
    Headline("The same, at a context of 8,192", "A pure read of the weights and cache", "decode", "at 8192"),
    Headline("Decoding over a paged cache, in bf16 and fp8", "FlashInfer", "paged", "^decode(?!.*reads)"),
    Headline(
        "A step of training Qwen3 0.6B and 4B", "The faster of Liger and `torch.compile`", "training", "beside Liger"
    ),
    Headline("Serving 256 requests at once, with Qwen3 0.6B to 8B", "The ceiling of bandwidth and cuBLAS", "serve"),
    Headline("Backward passes that `vjp` derives", "`torch.compile`", "gradients"),
    Headline("Memory-bound kernels through Vulkan", "A device copy", "vulkan-memory"),
    Headline("Matmul and attention through Vulkan", "CUDA without Hopper's instructions", "vulkan-products"),
    Headline("Prefill of Qwen3-4B", "`transformers`", "prefill", is_in_readme=False),
    Headline("The slowest spelling of a computation", "The fastest", "spellings", is_in_readme=False),
    Headline("Attention without Hopper's instructions", "FlashAttention-2", "mma-sync", is_in_readme=False),
    Headline("Matmul without Hopper's instructions", "cuBLAS, with them", "products", "mma.sync", is_in_readme=False),
    Headline("The host's cost of a call from Python", "Triton", "python", is_in_readme=False),
]


def read_runs() -> list[Run]:
    """Every device's runs, the main device's first."""
    files = [json.loads(path.read_bytes()) for path in sorted(FOLDER.glob("*.json"))]
    files.sort(key=lambda file: file["device"] != MAIN_DEVICE)
    return [run | {"device": file["device"]} for file in files for run in file["runs"]]


def main_run(runs: list[Run], suite: str) -> Run:
    for run in runs:
        if (run["suite"], run.get("variant")) == (suite, None):
            return run
    raise ValueError(f"there are no results of suite {suite!r}")


def markdown(head: list[str], lines: list[list[str]], texts: int) -> str:
    """A table whose first `texts` columns are aligned to the left. Columns with no entry are left out."""
    kept = [column for column in range(len(head)) if any(line[column] for line in lines)]
    rule = ["---" if column < texts else "---:" for column in range(len(head))]
    return "".join(f"| {' | '.join(line[column] for column in kept)} |\n" for line in (head, rule, *lines))


def headlines(runs: list[Run], only_readme: bool) -> str:
    lines = []
    for headline in HEADLINES:
        if only_readme and not headline.is_in_readme:
            continue
        run = main_run(runs, headline.suite)
        ratios = [row["ratio"] for row in run["rows"] if re.search(headline.cases, row["case"])]
        if not ratios:
            raise ValueError(f"suite {headline.suite!r} has no case for the headline {headline.subject!r}")
        figures = [
            str(len(ratios)),
            f"{statistics.geometric_mean(ratios):.2f}",
            f"{statistics.median(ratios):.2f}",
            f"{min(ratios):.2f} to {max(ratios):.2f}",
        ]
        lines.append([headline.subject, headline.peer, run["device"].split()[1], run["version"], *figures])
    return markdown(["What", "Against", "GPU", "Version", "Cases", "Ratio", "Median", "Range"], lines, texts=4)


def rate(figure: float | None) -> str:
    return "" if figure is None else f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"


def cells(row: Row) -> list[str]:
    ratios = [row["ratio"], *row.get("interval", ())] if "ratio" in row else []
    # A ratio that was recorded with few decimals is shown with no more.
    decimals = min(3, max((len(str(ratio).partition(".")[2]) for ratio in ratios), default=0))
    shown = [f"{ratio:.{decimals}f}" for ratio in ratios]
    names = [row["case"], row.get("peer", ""), row.get("unit", "")]
    return [*names, rate(row.get("ours")), rate(row.get("theirs")), "".join(shown[:1]), " to ".join(shown[1:])]


def table(run: Run) -> str:
    """A run's caption and rows."""
    lines = [cells(row) for row in run["rows"]]
    setting = "; ".join(run[field] for field in ("device", "variant", "software") if field in run)
    caption = f"{setting}; Tegula {run['version']}. {run.get('note', '')}".rstrip()
    head = ["Case", "Peer", "Unit", "Tegula", "Peer's", "Ratio", "95% interval"]
    return f"{caption}\n\n{markdown(head, lines, texts=3)}"


def block(runs: list[Run], kind: str, name: str) -> str:
    if kind == "headlines" and name in ("all", "readme"):
        return headlines(runs, only_readme=name == "readme")
    if kind == "plot":
        return f"![The ratios of suite {name}, case by case](../plots/{name}.svg)\n"
    if kind == "notes":
        lines = [[row["case"], note] for row in main_run(runs, name)["rows"] for note in row.get("notes", ())]
        return markdown(["Case", "Note"], lines, texts=2)
    if kind == "tables" and (tables := [table(run) for run in runs if run["suite"] == name]):
        return "\n".join(tables)
    raise ValueError(f"a page asks for `{kind} {name}`, which docs/results does not have")


def refresh(write: bool) -> list[str]:
    """Finds what is out of date, and either writes it or returns a description of each."""
    runs, stale = read_runs(), []
    asked = [(kind, name) for page in PAGES for _, kind, name, _ in BLOCK.findall(page.read_text())]
    for page in PAGES:
        old = page.read_text()
        new = BLOCK.sub(lambda found: f"{found[1]}\n{block(runs, found[2], found[3])}\n{found[4]}", old)
        if new != old and write:
            page.write_text(new)
        elif new != old:
            stale.append("".join(difflib.unified_diff(old.splitlines(True), new.splitlines(True), str(page), n=0)))
    for suite in (name for kind, name in asked if kind == "plot"):
        # A plot holds a digest of its rows, so that checking it needs no matplotlib, nor one version of it.
        rows, path = main_run(runs, suite)["rows"], ROOT / f"docs/plots/{suite}.svg"
        digest = hashlib.sha256(json.dumps(rows, sort_keys=True).encode()).hexdigest()
        if path.exists() and digest in path.read_text():
            continue
        if write:
            draw(path, f"{suite}: {MAIN_DEVICE}", rows, digest)
        else:
            stale.append(f"{path} was not drawn from these results")
    for suite in sorted({run["suite"] for run in runs}):
        if ("tables", suite) not in asked:
            raise ValueError(
                f"no page shows suite {suite!r}: describe it in {PAGES[1]}, add the lines "
                f"`<!-- results: tables {suite} -->` and `<!-- end -->` there, and run `results.py write`"
            )
    return stale


def kept_of(row: Row) -> Row:
    """tegula-bench gives null for the figures of a peer that is missing."""
    if not is_positive(row["ours"]):
        raise ValueError(f"the rate of {row['case']!r} must be a positive number")
    dropped = {"suite"} if is_positive(row["ratio"]) else {"suite", "theirs", "ratio", "interval"}
    return {field: value for field, value in row.items() if field not in dropped}


def save(path: Path, file: dict[str, Any]) -> None:
    """Each row gets one line, so that a change of results reads well as a diff."""
    runs = []
    for run in file["runs"]:
        head = json.dumps({field: value for field, value in run.items() if field != "rows"})[:-1]
        rows = ",\n".join(f"    {json.dumps(row)}" for row in run["rows"])
        runs.append(f'  {head}, "rows": [\n{rows}\n  ]}}')
    path.write_text(f'{{"device": {json.dumps(file["device"])}, "runs": [\n' + ",\n".join(runs) + "\n]}\n")


def path_of(device: str) -> Path:
    return FOLDER / ("-".join(re.findall(r"[a-z0-9]+", device.lower())) + ".json")


def add(arguments: argparse.Namespace) -> None:
    """Each suite replaces the device's earlier run of that suite and variant."""
    results = json.loads(arguments.results.read_bytes())
    device = arguments.device or results["device"]
    path = path_of(device)
    file = json.loads(path.read_bytes()) if path.exists() else {"device": device, "runs": []}
    runs = {(run["suite"], run.get("variant")): run for run in file["runs"]}
    for suite, rows in read_suites(results).items():
        run = {"suite": suite, "variant": arguments.variant, "version": arguments.version, "commit": results["commit"]}
        run |= {"software": arguments.software, "rows": [kept_of(row) for row in rows]}
        runs[suite, arguments.variant] = {field: value for field, value in run.items() if value is not None}
    save(path, file | {"runs": list(runs.values())})


def main() -> None:
    """Runs the command."""
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("check", help="fail if a table or plot differs from the result files")
    commands.add_parser("write", help="write the tables and plots")
    adding = commands.add_parser("add", help="put a run of tegula-bench into its device's file, and then write")
    adding.add_argument("results", type=Path, help="the file that tegula-bench --json wrote")
    adding.add_argument("--version", required=True, help="Tegula's, as readers know it, such as 'after 0.1.0'")
    adding.add_argument("--software", required=True, help="the versions of the driver, the compilers and the peers")
    adding.add_argument("--device", help="its name, in place of tegula-bench's; give one for a CPU")
    adding.add_argument("--variant", help="what sets this run apart from the device's others of the same suite")
    arguments = parser.parse_args()
    try:
        if arguments.command == "add":
            add(arguments)
        if stale := refresh(write=arguments.command != "check"):
            sys.exit("\n".join([*stale, "The manual differs from docs/results: run `scripts/results.py write`"]))
    except KeyError as error:
        sys.exit(f"results.py: the results have no field {error}; docs/reference/formats.md describes them")
    except (OSError, TypeError, ValueError) as error:
        sys.exit(f"results.py: {error}")


if __name__ == "__main__":
    main()
