"""A server on a free port of the loopback address, and plain clients for it."""

import http.client
import json
import re
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from support import BINARY

CHAT, COMPLETE = "/v1/chat/completions", "/v1/completions"
JSON = {"Content-Type": "application/json"}


class Server:
    def __init__(self, model: Path | str, *flags: object, **options: object) -> None:
        command = [BINARY, "serve", "-m", str(model), "--served-name", "toy", "--port", "0", *map(str, flags)]
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options)
        self.log = ""
        while not (found := re.search(r"at http://[\d.]+:(\d+)", self.log)):
            self.log += (line := self.process.stderr.readline())
            assert line, self.log
        self.port = int(found[1])

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *exception: object) -> None:
        self.process.kill()
        self.wait()

    def wait(self) -> int:
        if not self.process.stderr.closed:
            self.log += self.process.communicate(timeout=200)[1]
        return self.process.returncode

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=200)

    def ask(self, path: str, body: object = None, headers: dict | None = None) -> tuple[int, str]:
        connection = self.connect()
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        connection.request("GET" if body is None else "POST", path, data, JSON | (headers or {}))
        response = connection.getresponse()
        answer = response.status, response.read().decode()
        connection.close()
        return answer

    def answer(self, path: str, **body: object) -> dict:
        status, text = self.ask(path, body)
        assert status == 200, text
        return json.loads(text)

    def chunks(self, path: str, **body: object) -> list[dict]:
        status, text = self.ask(path, body | {"stream": True})
        assert status == 200 and text.endswith("data: [DONE]\n\n"), text
        return [json.loads(event.removeprefix("data: ")) for event in text.split("\n\n")[:-2]]

    def send(self, data: bytes) -> socket.socket:
        client = socket.create_connection(("127.0.0.1", self.port), timeout=200)
        client.sendall(data)
        return client

    def post(self, path: str, **body: object) -> socket.socket:
        """Reads nothing of the answer."""
        data = json.dumps(body).encode()
        return self.send(head(path, f"Content-Length: {len(data)}") + data)

    def metrics(self) -> dict[str, float]:
        lines = [line.rsplit(" ", 1) for line in self.ask("/metrics")[1].splitlines() if not line.startswith("#")]
        return {name.removeprefix("tegula_"): float(value) for name, value in lines}

    def await_metrics(self, holds: Callable[[dict], bool]) -> dict[str, float]:
        deadline = time.monotonic() + 100
        while not holds(metrics := self.metrics()):
            assert time.monotonic() < deadline, metrics
            time.sleep(0.01)
        return metrics


def head(path: str, *lines: str) -> bytes:
    return "\r\n".join(
        [f"POST {path} HTTP/1.1", "Host: localhost", "Content-Type: application/json", *lines, "", ""]
    ).encode()


def user(text: str) -> list[dict]:
    return [{"role": "user", "content": text}]
