"""Compiles first_attempts.cpp with the given command, and compares its errors with the file's comments."""

import pathlib
import re
import subprocess
import sys

source = pathlib.Path(__file__).with_suffix(".cpp")
output = subprocess.run([*sys.argv[1:], "-fsyntax-only", "-DMISTAKES", source], capture_output=True, text=True).stderr
errors = re.findall(r"error: (.*)", output)
for words in re.findall(r"// says: (.*)", source.read_text()):
    matches = [error for error in errors if words in error.partition("tegula: ")[2]]
    assert matches, f"no error says '{words}':\n{output}"
    errors.remove(min(matches, key=len))
assert not errors, f"errors that no line accounts for: {errors}\n{output}"
