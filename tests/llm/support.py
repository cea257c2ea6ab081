"""What tegula-llm's Python tests share. CTest sets the variables."""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from typing import NoReturn

import toy_model as toy

BINARY = os.environ["TEGULA_LLM"]
PROGRAMS = Path(os.environ["TEGULA_LLM_TEST_PROGRAMS"])
IS_LONG = bool(os.environ.get("TEGULA_LONG_TESTS"))
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def skip(reason: str) -> NoReturn:
    """Whoever sets TEGULA_TEST_PYTHON, as CI does, expects every test to run, so then this is a failure."""
    print(reason)
    sys.exit(1 if os.environ.get("TEGULA_TEST_PYTHON") else 77)


def require(*packages: str) -> None:
    if missing := [name for name in packages if not importlib.util.find_spec(name)]:
        skip(f"needs {', '.join(missing)}: export TEGULA_TEST_PYTHON=$(scripts/setup-references)")


def llm(*arguments: object, stdin: str = "", **options: object) -> subprocess.CompletedProcess:
    command = [BINARY, *map(str, arguments)]
    return subprocess.run(command, input=stdin, capture_output=True, encoding="utf-8", timeout=500, **options)


class Test(unittest.TestCase):
    def setUp(self) -> None:
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.scratch = Path(scratch.name)

    def output(self, result: subprocess.CompletedProcess) -> str:
        self.assertEqual(result.returncode, 0, result.stderr)
        return result.stdout

    def replies(self, *arguments: object, **options: object) -> list[dict]:
        return [json.loads(line) for line in self.output(llm(*arguments, "--json", **options)).split("\n")[:-1]]

    def reply(self, *arguments: object, **options: object) -> dict:
        (reply,) = self.replies(*arguments, **options)
        return reply

    def assert_refused(self, result: subprocess.CompletedProcess, *words: str, code: int = 1) -> None:
        self.assertEqual((result.returncode, result.stdout), (code, ""), result.stderr)
        for word in words:
            self.assertIn(word, result.stderr)

    def probe(self, jobs: dict) -> list[dict]:
        (self.scratch / "jobs.json").write_text(json.dumps(jobs))
        command = [PROGRAMS / "tegula-llm-text-probe", self.scratch / "jobs.json"]
        output = self.output(subprocess.run(command, capture_output=True, encoding="utf-8", timeout=500))
        return [json.loads(line) for line in output.split("\n")[:-1]]


class ToyTest(Test):
    def model(self, tensors: toy.Tensors | None = None, name: str = "model", **settings: object) -> Path:
        """By default, one that says "Hi"."""
        return toy.write_model(self.scratch / name, tensors or toy.saying(*b"Hi", toy.END), **settings)
