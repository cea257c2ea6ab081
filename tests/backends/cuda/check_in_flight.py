#!/usr/bin/env python3
"""Fails if machine code uses a wgmma's registers while that may be in flight, as ptxas has been seen to do.

    check_in_flight.py NVDISASM FILE...

Such code gives wrong results only when the matmul is late, so running it shows little. The files are cubins, or
entries of the disk cache.
"""

import re
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

WARPGROUP_ARRIVE = bytes.fromhex("c579000000000000")
UNCOMMITTED = -1
OLDEST = 8


class Instruction(NamedTuple):
    is_predicated: bool
    opcode: str
    operands: str


def disassemble(nvdisasm, cubin):
    """The instructions, and the position of each label among them."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(cubin)
        file.flush()
        listing = subprocess.run([nvdisasm, "-c", file.name], capture_output=True, text=True, check=True).stdout
    code, labels = [], {}
    for line in listing.splitlines():
        if label := re.match(r"(\.L_x_\d+):", line):
            labels[label[1]] = len(code)
        elif found := re.match(r"\s+/\*[0-9a-f]+\*/\s+(@\S+\s+)?(\S+)(.*);", line):
            code.append(Instruction(bool(found[1]), found[2], found[3]))
    return code, labels


def registers(operand, count):
    first = re.fullmatch(r"\s*R(\d+)[.\w]*\s*", operand)
    return range(int(first[1]), int(first[1]) + count) if first else range(0)


def step(instruction, ages):
    """`ages` has the commits since each accumulator or A operand was taken. Gives the new ages, and any misuse."""
    _, opcode, operands = instruction
    first, second, *_ = [*operands.split(","), ""]
    if "GMMA" in opcode:
        if shape := re.search(r"\.64x(\d+)x", opcode):
            ages = ages | {("sum", each): UNCOMMITTED for each in registers(first, int(shape[1]) // 2)}
            ages = ages | {("a", each): UNCOMMITTED for each in registers(second, 4)}
        return {key: min(age + ("gsb0" in operands), OLDEST) for key, age in ages.items()}, False
    if opcode.startswith("WARPGROUP.DEPBAR"):
        return {key: age for key, age in ages.items() if age < int(second, 16)}, False
    width = 4 if re.search(r"\.128|\.4$", opcode) else 2 if re.search(r"\.64|WIDE|CS2R$", opcode) else 1
    written = registers(first, 0 if opcode.startswith(("ST", "RED", "SYNCS")) else width)
    touched = [*written, *map(int, re.findall(r"\bR(\d+)", operands))]
    return ages, any(("sum", each) in ages for each in touched) or any(("a", each) in ages for each in written)


def successors(code, labels, at):
    is_predicated, opcode, operands = code[at]
    target = re.search(r"\.L_x_\d+", operands) if opcode.startswith("BRA") else None
    always_leaves = (target or opcode.startswith(("EXIT", "BPT", "RET"))) and not is_predicated and "," not in operands
    return ([labels[target[0]]] if target else []) + ([] if always_leaves else [at + 1])


def misuses(nvdisasm, path):
    """None if the file has no wgmma."""
    contents = path.read_bytes()
    if b"\x7fELF" not in contents or WARPGROUP_ARRIVE not in contents:
        return None
    code, labels = disassemble(nvdisasm, contents[contents.index(b"\x7fELF") :])
    if not any("GMMA" in each.opcode for each in code):
        return None
    known, pending, found = {0: {}}, [0], set()
    while pending:
        at = pending.pop()
        ages, is_misuse = step(code[at], known[at])
        if is_misuse:
            found.add(f"{path}: {code[at].opcode}{code[at].operands}")
        for after in successors(code, labels, at):
            before = known.get(after, {})
            joined = before | {key: min(age, before.get(key, age)) for key, age in ages.items()}
            if after < len(code) and (after not in known or joined != before):
                known[after] = joined
                pending.append(after)
    return sorted(found)


def main():
    nvdisasm, *files = sys.argv[1:]
    with ProcessPoolExecutor() as pool:
        reports = [each for each in pool.map(partial(misuses, nvdisasm), map(Path, files)) if each is not None]
    print(f"{len(reports)} kernels have a wgmma")
    if not reports or any(reports):
        sys.exit("\n".join(line for report in reports for line in report) or "nothing was checked")


if __name__ == "__main__":
    main()
