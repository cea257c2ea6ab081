"""Runs the suites in which Python calls both Tegula and its peers.

Its argument is {"suite", "device", "seed", "has_peer"}. Each line of input is a JSON request, and is answered by one
line, which is {"error": text} if the request failed. {"list": true} gives the names of the cases, and {"case": name}
checks and times one.
"""

import ctypes
import json
import os
import sys
from collections.abc import Callable
from functools import cache, partial
from itertools import chain
from statistics import median

import attention_races
import gradient_races
import layer_races
import matmul_races
import row_races
import step_races
import tegula
import torch
import training_races
from races import Case, Cases, Race, Setup
from timing import Work, time_runs, time_runs_on_cpu

Timer = Callable[[Work, int, int], list[float]]
READ_BYTES = 2 << 30


def suites(seed: int) -> dict[str, Cases]:
    return {
        "backward": chain(attention_races.backward_cases(), training_races.cases()),
        "paged": attention_races.paged_cases(),
        "experts": layer_races.expert_cases(),
        "recurrent": layer_races.recurrent_cases(),
        "quantized": matmul_races.quantized_cases(),
        "shapes": matmul_races.shape_cases(seed),
        "selection": row_races.selection_cases(),
        "gradients": gradient_races.cases(),
        "training": step_races.cases(),
        "cpu-torch": row_races.cpu_cases(),
    }


def checked(case: Case, setup: Setup) -> Race:
    torch.manual_seed(0)
    race = case(setup)
    race.ours()
    tegula.synchronize()
    if mismatch := race.mismatch(race.outputs):
        raise ValueError(mismatch)
    # A kernel gets its variant for a chain of launches once it has stood in one 16 times.
    for _ in range(0 if setup.device == "cpu" or setup.is_small or isinstance(race, step_races.StepRace) else 16):
        race.ours()
    return race


@cache
def readers() -> dict[str, Work]:
    data, total = torch.randn(READ_BYTES // 4, device="cuda"), torch.empty(1, device="cuda")
    return {"torch.sum": data.sum, "tegula.sum": partial(tegula.sum, total, data)}


def right_peers(race: Race, notes: list[str]) -> dict[str, Work]:
    peers = {}
    for name, make in race.peers.items():
        try:
            work = make()
            results = work()
            if name not in race.unchecked and (mismatch := race.mismatch(results)):
                raise ValueError(mismatch)
            peers[name] = work
        except Exception as error:
            notes.append(f"{name} is left out: {type(error).__name__}: {str(error)[:300]}")
    return peers


def against_fastest(timer: Timer, ours: Work, peers: dict[str, Work], notes: list[str]) -> dict[str, object]:
    """The two sides take bursts of runs, in ABBA order."""
    seconds = {name: median(timer(work, 3, 2)) for name, work in peers.items()}
    fastest = min(seconds, key=lambda name: seconds[name])
    sides: tuple[list[float], list[float]] = ([], [])
    for burst in range(8):
        side = (burst + 1) // 2 % 2
        sides[side].extend(timer([ours, peers[fastest]][side], 5, 2))
    times = ", ".join(f"{name} {1e6 * each:.1f} us" for name, each in {"Tegula": median(sides[0]), **seconds}.items())
    return {"peer": fastest, "ours": sides[0], "theirs": sides[1], "notes": [times, *notes]}


def run(name: str, race: Race, timer: Timer, has_peer: bool) -> dict[str, object]:
    amount, unit = (race.flops / 1e12, "TFLOP/s") if race.flops else (race.bytes / 1e9, "GB/s")
    if not has_peer:
        seconds = median(timer(race.ours, 9, 2))
        return {"rows": [], "times": f"{1e6 * seconds:.1f} us, {amount / seconds:.1f} {unit}"}
    notes: list[str] = []
    peers = right_peers(race, notes)
    if isinstance(race, step_races.StepRace) and race.outputs[0].is_cuda:
        notes.append(race.peak_memory(peers))
    rows = []
    row = {"name": name, "unit": unit, "our_amount": amount, "their_amount": amount}
    if peers:
        rows.append(row | against_fastest(timer, race.ours, peers, notes))
    if race.is_bound_by_reads:
        reading = {"name": f"{name}, reads", "peer": "read bandwidth", "their_amount": READ_BYTES / 1e9}
        rows.append(row | against_fastest(timer, race.ours, readers(), [] if peers else notes) | reading)
    if not rows:
        raise ValueError("; ".join(notes))
    return {"rows": rows}


def keep_freed_memory() -> None:
    """PyTorch allocates its results, and would otherwise spend most of its time on page faults."""
    trim_threshold, mmap_max = -1, -4  # from glibc's malloc.h
    ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
    ctypes.CDLL(None).mallopt(mmap_max, 0)


def main() -> None:
    settings = json.loads(sys.argv[1])
    setup, cases = Setup(settings["device"]), dict(suites(settings["seed"])[settings["suite"]])
    timer: Timer = time_runs_on_cpu if setup.device == "cpu" else partial(time_runs, leaves_cache_clean=True)
    keep_freed_memory() if setup.device == "cpu" else torch.cuda.set_device(setup.device)
    # Compilers print to the standard output, which must carry only the answers.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        name = json.loads(line).get("case")
        answer: dict[str, object] = {"names": list(cases)}
        try:
            if name is not None:
                answer = run(name, checked(cases[name], setup), timer, settings["has_peer"])
        except Exception as error:
            answer = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
