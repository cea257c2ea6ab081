"""Typing and pasting into tegula-llm, through a pseudo-terminal."""

import fcntl
import json
import os
import pty
import queue
import signal
import subprocess
import termios
import threading
import unittest

from toy_model import END, START

from support import BINARY, ToyTest

UP, DOWN, RIGHT, LEFT, HOME, DELETE = (f"\x1b[{keys}" for keys in ("A", "B", "C", "D", "H", "3~"))
BRACKETS_ON, BRACKETS_OFF = b"\x1b[?2004h", b"\x1b[?2004l"
LONG = "".join(f"{i:04d}" for i in range(1283))  # a terminal's own editing keeps 4,095 bytes


def pasted(text: str) -> str:
    return f"\x1b[200~{text}\x1b[201~"


class Terminal(ToyTest):
    def start(self, *arguments: object, typed_before: bytes = b"", **streams: int) -> None:
        """The prompt is the last message alone, so that each turn is quick."""
        model = self.model(max_position_embeddings=6000)
        (model / "chat_template.jinja").write_text("<|im_start|>{{ messages[-1].content }}<|im_end|>:")
        self.keyboard, self.terminal = pty.openpty()
        self.modes = termios.tcgetattr(self.terminal)
        os.write(self.keyboard, typed_before)
        self.process = subprocess.Popen(
            [BINARY, *map(str, arguments), "-m", model, "--json"],
            **{"stdin": self.terminal, "stdout": subprocess.PIPE, "stderr": self.terminal} | streams,
            env=os.environ | {"TERM": "xterm", "LC_ALL": "C"},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        self.screen, self.shown = b"", queue.Queue()
        watcher = threading.Thread(target=self.watch, args=(self.keyboard, self.shown))
        watcher.start()
        watchdog = threading.Timer(200, self.process.kill)
        watchdog.start()
        self.addCleanup(os.close, self.keyboard)
        self.addCleanup(watcher.join)
        self.addCleanup(os.close, self.terminal)
        self.addCleanup(self.process.__exit__, None, None, None)
        self.addCleanup(self.process.kill)
        self.addCleanup(watchdog.cancel)

    @staticmethod
    def watch(keyboard: int, shown: queue.Queue) -> None:
        try:
            while data := os.read(keyboard, 1 << 16):
                shown.put(data)
        except OSError:
            return  # the other side has closed

    def expect(self, text: bytes) -> None:
        while text not in self.screen:
            self.screen += self.shown.get(timeout=200)
        self.screen = self.screen.split(text, 1)[1]

    def type(self, keys: str) -> None:
        data = keys.encode(errors="surrogateescape")
        while data:
            data = data[os.write(self.keyboard, data) :]

    def message(self) -> str:
        first, *text, last, _ = json.loads(self.process.stdout.readline())["prompt_ids"]
        self.assertEqual((first, last), (START, END))
        return bytes(text).decode()

    def prompt(self) -> None:
        self.expect(b"\n> ")

    def assert_sends(self, keys: str, message: str) -> None:
        self.type(keys)
        self.assertEqual(self.message(), message)
        self.prompt()

    def assert_ends(self, code: int) -> None:
        self.assertEqual((self.process.stdout.read(), self.process.wait()), (b"", code))
        self.expect(BRACKETS_OFF)
        self.assertEqual(termios.tcgetattr(self.terminal), self.modes)

    def test_a_paste_is_one_whole_message(self) -> None:
        self.start("chat")
        self.expect(BRACKETS_ON)
        self.prompt()
        self.assert_sends(LONG + "\r", LONG)
        self.assert_sends("a" + pasted("one \\\r\n\ttwo\r\r/clear\n") + "b\r", "aone \\\n\ttwo\n\n/clear\nb")
        for ending in ("\r", "\n", "\r\n"):  # from a terminal that does not bracket
            self.assert_sends(ending.join(["one", "", "\ttwo", "three", ""]), "one\n\n\ttwo\nthree")
        self.type("\x04")
        self.assert_ends(0)

    def test_keys_edit_and_recall(self) -> None:
        self.start("chat")
        self.prompt()
        self.assert_sends(f"h\u00e9\u4e16o{LEFT}{LEFT}l{RIGHT}\x7fl{HOME}{DELETE}H\r", "H\u00e9llo")
        self.assert_sends("a b\x1b[1;5Dc\x1b[15~\x1b[1;2P\x1bOQ\x1bOF!\r", "a cb!")  # unknown keys leave nothing
        self.assert_sends(f"{UP}{UP}?\r", "H\u00e9llo?")
        self.assert_sends("one\\\rtwo\x1b\rthree\r", "one\ntwo\nthree")
        self.assert_sends(f"{UP}\r", "one\ntwo\nthree")
        self.assert_sends(f"{pasted(LONG)}{UP}{DOWN}\r", LONG)
        self.assert_sends(f"{UP}!\r", LONG + "!")
        self.type("dropped")
        self.expect(b"dropped")
        self.type("\x03")
        self.prompt()
        self.assert_sends("kept\r", "kept")

    def test_what_comes_during_a_reply_is_kept_whole(self) -> None:
        drain, full = os.pipe()
        size = os.write(full, bytes(fcntl.fcntl(full, fcntl.F_GETPIPE_SZ)))
        self.start("chat", stdout=full)  # so the first reply lasts until the test reads
        os.close(full)
        self.prompt()
        self.type("first\r")
        self.expect(b"first\r\n")
        typist = threading.Thread(target=self.type, args=(f"second\r{LONG}\r",))
        typist.start()
        self.process.stdout = os.fdopen(drain, "rb")
        self.process.stdout.read(size)
        self.assertEqual([self.message() for _ in range(3)], ["first", "second", LONG])
        typist.join()

    def test_a_message_that_cannot_be_used_is_explained_and_the_chat_goes_on(self) -> None:
        self.start("chat", "--context", 20)
        for keys, cause in (
            ("x" * 30 + "\r", b"raise --context"),
            ("caf\udce9!\r", b"not UTF-8"),
            (pasted("a\0"), b"NUL"),
        ):
            self.prompt()
            self.type(keys)
            self.expect(cause)
            self.expect(b"left out of the chat")
        self.prompt()
        self.assert_sends("short\r", "short")

    def test_lines_typed_before_the_start_are_messages_wherever_errors_go(self) -> None:
        self.start("chat", typed_before=b"one\ntwo\n\x04", stderr=subprocess.DEVNULL)
        self.assertEqual([self.message(), self.message()], ["one", "two"])
        self.assert_ends(0)

    def test_a_signal_leaves_the_terminal_as_it_was(self) -> None:
        self.start("chat")
        self.prompt()
        self.assertNotEqual(termios.tcgetattr(self.terminal), self.modes)
        self.process.terminate()
        self.assert_ends(-signal.SIGTERM)

    def test_run_reads_lines_of_any_length_up_to_ctrl_d(self) -> None:
        self.start("run")
        self.expect(b"Ctrl-D ends it")
        self.type(f"{LONG}\rac{LEFT}b\x04")
        self.assertEqual(self.message(), LONG + "\nabc")
        self.assert_ends(0)


if __name__ == "__main__":
    unittest.main()
