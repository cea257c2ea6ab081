"""A Hugging Face hub on loopback, with its large files on a second server, as the real one has them."""

import hashlib
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import toy_model as toy

from support import Test

NAME = "owner/toy"
COMMIT = "c0ffee" + "0" * 34
VARIABLES = ("HF_", "HUGGING", "TRANSFORMERS_")


def digest(name: str, data: bytes) -> str:
    if name.endswith(".safetensors"):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments: object) -> None:
        pass

    def answer(self, status: int, headers: dict[str, object], body: bytes = b"") -> None:
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_GET(self) -> None:
        test, name = self.server.test, self.path.split("/")[-1]
        is_hub = self.server is test.hub
        test.requests.append(
            {"method": self.command, "name": name, "is_hub": is_hub, "time": time.monotonic()} | dict(self.headers)
        )
        if is_hub and test.throttles:
            return self.answer(429, test.throttles.pop(0))
        if is_hub and test.token and self.headers["Authorization"] != f"Bearer {test.token}":
            return self.answer(401, {})
        if name not in test.files or not self.path.startswith(
            (f"/{NAME}/resolve/main/", f"/{NAME}/resolve/v1/", f"/{NAME}/resolve/{COMMIT}/", "/blob/")
        ):
            return self.answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT})
        data, is_large = test.files[name], name.endswith(".safetensors")
        about = {"X-Repo-Commit": COMMIT, "X-Linked-Etag": f'"{digest(name, data)}"'}
        if not self.path.startswith("/blob/"):
            if is_large:
                about |= {"Location": f"{url_of(test.storage)}/blob/{name}", "X-Linked-Size": len(data)}
            return self.answer(302, {"Location": f"/blob/{name}"} | about | test.extra_headers)

        fault = test.faults.pop(0) if is_large and test.faults else None
        if isinstance(fault, dict):
            return self.answer(429, fault)
        if isinstance(fault, int):
            return self.answer(fault, {}, b"an error page")
        offset = 0 if fault == "ignores ranges" else int(self.headers.get("Range", "bytes=0-")[6:-1])
        body = {"flips a byte": data[:-1] + b"!", "sends too much": data + b"!"}.get(fault, data)[offset:]
        headers = about | {"Content-Length": len(body), "Content-Range": f"bytes {offset}-{len(data) - 1}/{len(data)}"}
        self.answer(206 if offset else 200, headers, body[:1000] if fault == "breaks off" else body)

    do_HEAD = do_GET


def url_of(server: ThreadingHTTPServer) -> str:
    return f"http://127.0.0.1:{server.server_port}"


class HubTest(Test):
    def setUp(self) -> None:
        super().setUp()
        self.hub, self.storage = self.serve(), self.serve()
        self.requests, self.extra_headers, self.token = [], {}, None
        self.faults = []  # of the next requests for weights
        self.throttles = []  # the headers of a 429, for each of the next requests to the hub
        self.publish()
        self.cache = self.scratch / "home" / "hub"
        self.repository = self.cache / "models--owner--toy"
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith(VARIABLES)}
        self.environment |= {"HF_HOME": str(self.cache.parent), "HF_ENDPOINT": url_of(self.hub), "no_proxy": "*"}

    def serve(self) -> ThreadingHTTPServer:
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.test = self
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)
        return server

    def publish(self, **settings: object) -> None:
        folder: Path = self.scratch / f"published{len(settings)}"
        toy.write_model(folder, toy.saying(*b"Hi", toy.END), **settings)
        self.files = {file.name: file.read_bytes() for file in folder.iterdir()}

    def downloads(self, name: str = "model.safetensors") -> list[dict]:
        return [r for r in self.requests if r["method"] == "GET" and r["name"] == name and not r["is_hub"]]
