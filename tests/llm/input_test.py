"""Prompts, messages and a model's text files, from pipes and as editors and shells save them."""

import codecs
import fcntl
import json
import os
import subprocess
import unittest

from toy_model import END, START

from support import BINARY, ToyTest, llm

TEXT = "Caf\u00e9 \U0001f638\n:"
SAVED = [
    TEXT.encode(),
    TEXT.encode("utf-8-sig"),
    codecs.BOM_UTF16_LE + TEXT.encode("utf-16-le"),
    codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
]


class Prompts(ToyTest):
    def start(self, *arguments: object, **streams: int) -> subprocess.Popen:
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | streams
        process = subprocess.Popen([BINARY, *map(str, arguments)], bufsize=0, **pipes)
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process

    def test_standard_input_a_file_and_the_flag_are_all_in_the_prompt(self) -> None:
        model, file = self.model(), self.scratch / "file"
        file.write_text("file")
        ids = self.reply("run", "-m", model, "-p", "Which?", stdin="Room 4\n")["prompt_ids"]
        self.assertEqual(ids, [START, *b"user\nRoom 4\n\nWhich?", END, 10, START, *b"assistant\n:"])
        for flags, text in (
            ([], "piped"),
            (["--prompt-file", "-"], "piped"),
            (["--prompt-file", "/dev/stdin", "-p", "flag"], "piped\n\nflag"),
            (["--prompt-file", file], "piped\n\nfile"),
            (["--prompt-file", file, "-p", "flag"], "piped\n\nfile\n\nflag"),
        ):
            self.assertEqual(self.reply("tokenize", "-m", model, *flags, stdin="piped")["text"], text)
        self.assertEqual(self.reply("tokenize", "-m", model, "--prompt-file", file)["text"], "file")
        with file.open() as redirected:
            output = subprocess.check_output(
                [BINARY, "tokenize", "-m", model, "-p", "flag", "--json"], stdin=redirected
            )
        self.assertEqual(json.loads(output)["text"], "file\n\nflag")
        self.assert_refused(llm("run", "-m", model, "--prompt-file", self.scratch / "absent"), "absent")
        self.assert_refused(llm("run", "-m", model, "--raw"), "no tokens")

    def test_an_idle_pipe_does_not_hang_and_a_slow_one_is_not_lost(self) -> None:
        model = self.model()
        idle, slow = (self.start(command, "-m", model, "-p", "x") for command in ("run", "tokenize"))
        asked = self.start("tokenize", "-m", model, "-p", "x", "--prompt-file", "-")
        # Its output is a full pipe, so it cannot end before the test has written to it.
        drain, full = os.pipe()
        os.write(full, bytes(fcntl.fcntl(full, fcntl.F_GETPIPE_SZ)))
        late = self.start("run", "-m", model, "-p", "x", stdout=full)
        self.addCleanup(os.close, drain), os.close(full)
        slow.stdin.write(b"a")
        self.assertEqual((idle.wait(200), idle.stdout.read()), (0, b"Hi\n"))
        self.assertIn(b"--prompt-file -", idle.stderr.read())
        self.assertIn(b"waiting for the end of standard input", slow.stderr.readline())
        self.assertEqual(slow.communicate(b"b")[0], b"97 98 10 10 120\n")
        self.assertEqual(asked.communicate(b"b")[0], b"98 10 10 120\n")
        self.assertIn(b"nothing came", late.stderr.readline())
        late.stdin.write(b"Room 4")
        os.read(drain, 1 << 20)
        self.assertEqual(late.wait(200), 1)
        self.assertIn(b"came too late", late.stderr.read())

    def test_each_encoding_gives_the_same_tokens_from_a_file_and_a_pipe(self) -> None:
        model, file = self.model(), self.scratch / "prompt.txt"
        for data in SAVED:
            file.write_bytes(data)
            self.assertEqual(self.reply("tokenize", "-m", model, "--prompt-file", file)["text"], TEXT)
            output = self.start("tokenize", "-m", model, "--json").communicate(data)[0]
            self.assertEqual(json.loads(output)["text"], TEXT)
        self.assertEqual(self.reply("tokenize", "-m", model, "-p", "\ufeffa\ufeff")["text"], "a\ufeff")
        long = "a" + "\U0001f638" * 9000  # a surrogate pair straddles two of the blocks that are read
        file.write_bytes((long * 2).encode("utf-16"))
        self.assertEqual(self.reply("tokenize", "-m", model, "--prompt-file", file)["text"], long * 2)

    def test_a_piped_chat_may_be_saved_on_windows(self) -> None:
        model = self.model()
        expected = self.replies("chat", "-m", model, stdin="\u010a\u0a0d\\\nb\n\nc")
        self.assertEqual(bytes(expected[0]["prompt_ids"][6:13]).decode(), "\u010a\u0a0d\nb")
        for encoding in ("utf-8-sig", "utf-16"):
            output = self.start("chat", "-m", model, "--json").communicate(
                "\u010a\u0a0d\\\r\nb\r\n\r\nc\r\n".encode(encoding)
            )
            prompts = [json.loads(line)["prompt_ids"] for line in output[0].splitlines()]
            self.assertEqual(prompts, [reply["prompt_ids"] for reply in expected])

    def test_what_is_not_text_is_refused_by_name(self) -> None:
        model, file = self.model(), self.scratch / "prompt.txt"
        for data, cause in (
            (b"caf\xe9", "not UTF-8, at byte 3"),
            (b"a\0b", "NUL"),
            ("Hello".encode("utf-16-le"), "UTF-16 without a byte-order mark"),
            ("Hello".encode("utf-32"), "UTF-32"),
            ("Hello".encode("utf-16")[:-1], "damaged"),
            (codecs.BOM_UTF16_LE + b"\x3d\xd8a\0", "damaged"),
        ):
            file.write_bytes(data)
            self.assert_refused(llm("run", "-m", model, "--prompt-file", file), "prompt.txt", cause)
            for command in (["run", "-p", "x"], ["chat"]):
                process = self.start(*command, "-m", model)
                output, errors = process.communicate(data)
                self.assertEqual((process.returncode, output), (1, b""))
                self.assertRegex(errors.decode(), f"standard input: .*{cause}")

    def test_a_models_files_may_be_saved_on_windows(self) -> None:
        for encoding in ("utf-8-sig", "utf-16"):
            model = self.model(name=encoding)
            for file in model.glob("*.json"):
                file.write_text(json.dumps(json.loads(file.read_text()), indent=1), encoding, newline="\r\n")
            (model / "chat_template.jinja").write_text("{{ messages[0].content }}\n:\n", encoding, newline="\r\n")
            reply = self.reply("run", "-m", model, "-p", "x")
            self.assertEqual((reply["prompt_ids"], reply["text"]), ([*b"x\n:"], "Hi"))

    def test_a_byte_that_has_no_token_is_reported(self) -> None:
        file = self.model() / "tokenizer.json"
        file.write_text(file.read_text().replace('"q": 113, ', ""))
        result = llm("tokenize", "-m", file.parent, "-p", "aqq")
        self.assertEqual(self.output(result), "97\n")
        self.assertRegex(result.stderr, "no token for 2 .* at byte 1")


if __name__ == "__main__":
    unittest.main()
