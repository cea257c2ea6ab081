"""tegula-llm batch, on toy models."""

import json
import signal
import subprocess
import time
import unittest

import toy_model as toy
from serving import CHAT, COMPLETE, user

from support import BINARY, ToyTest, llm


class Batch(ToyTest):
    def setUp(self) -> None:
        super().setUp()
        self.input, self.results = self.scratch / "in.jsonl", self.scratch / "out.jsonl"
        self.command = ["batch", "-m", self.model(), "-i", self.input, "-o", self.results]

    def write(self, *lines: object, encoding: str = "utf-8", end: str = "\n") -> None:
        text = end.join(line if isinstance(line, str) else json.dumps(line) for line in lines)
        self.input.write_bytes(text.encode(encoding))

    def responses(self) -> dict[str, dict]:
        lines = [json.loads(line) for line in self.results.read_text().splitlines()]
        self.assertEqual(len({line["custom_id"] for line in lines}), len(lines))
        return {line["custom_id"]: line["response"] for line in lines}

    def test_each_line_gets_its_result_and_a_bad_one_fails_alone(self) -> None:
        enveloped = {"custom_id": "a", "method": "POST", "url": CHAT, "body": {"messages": user("\u00e9")}}
        lines = [
            enveloped,
            "",
            {"prompt": ":"},
            "{",
            {"prompt": ":", "stream": True},
            enveloped | {"custom_id": "b", "url": "/"},
            enveloped | {"custom_id": "c", "max_tokens": 1},
        ]
        for encoding, end in (("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")):
            self.results.unlink(missing_ok=True)
            self.write(*lines, encoding=encoding, end=end)
            self.assert_refused(llm(*self.command), "6 of 6", "4 of those are errors")
            responses = self.responses()
            statuses = {name: response["status_code"] for name, response in responses.items()}
            self.assertEqual(statuses, {"a": 200, "line-3": 200, "line-4": 400, "line-5": 400, "b": 400, "c": 400})
            self.assertEqual(responses["a"]["body"]["choices"][0]["message"]["content"], "Hi")
            self.assertEqual(responses["line-3"]["body"]["choices"][0]["text"], "Hi")
        self.write(enveloped, enveloped)
        self.assert_refused(llm(*self.command), "line 2", "repeats")

    def test_it_goes_on_after_an_interruption(self) -> None:
        self.model(toy.saying(ord(":")))
        self.write(
            *({"custom_id": str(i), "url": COMPLETE, "body": {"prompt": ":", "max_tokens": 60}} for i in range(100))
        )
        with subprocess.Popen([BINARY, *self.command, "--max-batch", "1"], stderr=subprocess.DEVNULL) as process:
            while process.poll() is None and not (self.results.exists() and self.results.stat().st_size):
                time.sleep(0.002)
            process.send_signal(signal.SIGINT)
        self.assertEqual(process.returncode, 130)
        earlier = self.results.read_text()
        self.results.write_text(earlier + earlier[:50])  # as a kill in the middle of a write leaves it
        self.assertIn("results already", llm(*self.command).stderr)
        self.assertTrue(self.results.read_text().startswith(earlier))
        self.assertEqual([each["body"]["choices"][0]["text"] for each in self.responses().values()], [":" * 60] * 100)

    def test_results_are_kept_as_an_editor_saves_them_whatever_their_size(self) -> None:
        self.write({"prompt": ":"}, {"prompt": "x:"})
        self.output(llm(*self.command))
        first = json.loads(self.results.read_text().splitlines()[0])
        first["response"]["body"] = {"many": [0] * 5_000_000}
        self.results.write_text(json.dumps(first), "utf-8-sig")
        self.assertIn("has 1 of the 2 results", llm(*self.command).stderr)
        kept, added = self.results.read_text("utf-8-sig").splitlines()
        self.assertTrue(kept == json.dumps(first))
        self.assertNotEqual(json.loads(added)["custom_id"], first["custom_id"])

    def test_results_of_other_requests_and_other_files_are_kept_and_refused(self) -> None:
        self.write({"prompt": ":"})
        self.output(llm(*self.command))
        self.assert_refused(llm(*self.command, "--temperature", 1), "line-1", "another request")
        self.assert_refused(llm(*self.command, "--served-name", "other"), "line-1", "another request")
        self.write("", {"prompt": ":"})
        self.assert_refused(llm(*self.command), "line-1", "no request")
        self.assert_refused(llm(*self.command[:-1], "-"), "must be a file")
        self.input.write_bytes(b'{"prompt": ":"}\n{"prompt": "\xe9:"}')
        self.assert_refused(llm(*self.command), "line 2 of")
        self.write({"prompt": "x:"})
        self.assert_refused(llm(*self.command), "line-1", "another request")
        self.assert_refused(llm(*self.command[:-1], self.input), "name another file")
        self.assertEqual(json.loads(self.input.read_text()), {"prompt": "x:"})


if __name__ == "__main__":
    unittest.main()
