"""Many clients at once, some of them faulty, on a cache that is too small. TEGULA_LONG_TESTS makes it full size."""

import json
import random
import re
import unittest
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import toy_model as toy
from serving import CHAT, COMPLETE, Server, head, user

from support import IS_LONG, ToyTest

REQUESTS, CLIENTS = (5000, 200) if IS_LONG else (200, 40)
SAMPLINGS = [{}, {"temperature": 1}, {"temperature": 0.7, "top_k": 5, "top_p": 0.9}, {"frequency_penalty": 1}]


def kinds_of_request() -> list[tuple[str, dict]]:
    source = random.Random(0)
    openings = ["".join(source.choices("abcdefgh", k=length)) for length in (0, 20, 70, 130)]
    kinds = []
    for seed in range(REQUESTS // 10):
        text = source.choice(openings) + "".join(source.choices("ijklmnop", k=source.randint(1, 40)))
        path, prompt = source.choice([(CHAT, {"messages": user(text)}), (COMPLETE, {"prompt": text})])
        limits = {"max_tokens": source.randint(1, 60), "ignore_eos": True, "seed": seed}
        kinds.append((path, prompt | limits | source.choice(SAMPLINGS)))
    return kinds


def text_of(answers: list[dict]) -> str:
    choices = [choice for answer in answers for choice in answer["choices"]]
    parts = [choice.get("message") or choice.get("delta") or choice for choice in choices]
    return "".join(part.get(key) or "" for part in parts for key in ("reasoning_content", "content", "text"))


class Soak(ToyTest):
    def test_no_reply_is_lost_or_mixed_and_nothing_leaks(self) -> None:
        # Only a second layer's keys depend on the tokens before them, and so show a page with the wrong prefix.
        weights, kinds = toy.random_weights(), kinds_of_request()
        weights |= {name.replace(".0.", ".1."): tensor for name, tensor in weights.items()}
        model = self.model(weights, num_hidden_layers=2)
        with Server(model, "--cache-tokens", 512, "--step-tokens", 100) as server:
            alone = [text_of([server.answer(path, **body)]) for path, body in kinds]
            self.assertGreater(len(set(alone)), 0.8 * len(kinds))

            def visit(number: int) -> str:
                source = random.Random(number)
                which = source.randrange(len(kinds))
                (path, body), way = kinds[which], source.choices(range(5), [8, 8, 2, 1, 1])[0]
                if way < 2:
                    answers = server.chunks(path, **body) if way else [server.answer(path, **body)]
                    self.assertEqual(text_of(answers), alone[which], body)
                elif way == 2:
                    with server.post(path, **body | {"stream": True, "max_tokens": 200}) as client:
                        client.recv(source.randrange(2))
                elif way == 3:
                    self.assertEqual(server.ask(path, json.dumps(body).encode()[: source.randrange(30)])[0], 400)
                else:
                    server.send(head(path, "Content-Length: 99") + b"{").close()
                return ["whole", "streamed", "left", "malformed", "cut short"][way]

            ways, kilobytes = Counter(), []
            with ThreadPoolExecutor(CLIENTS) as clients:
                for fifth in range(5):
                    ways.update(clients.map(visit, range(fifth, REQUESTS, 5)))
                    now = server.await_metrics(lambda now: now["replies_running"] + now["replies_waiting"] == 0)
                    status = Path(f"/proc/{server.process.pid}/status").read_text()
                    kilobytes.append(int(re.search(r"VmRSS:\s*(\d+)", status)[1]))
            print(dict(ways), f"{now['preemptions_total']:.0f} preemptions; resident KiB after each fifth: {kilobytes}")
            self.assertEqual((now["cache_pages_in_use"], now["replies_failed_total"]), (0, 0))
            self.assertGreater(min(now["preemptions_total"], now["replies_abandoned_total"]), 0)
            if IS_LONG:  # a short run is still loading kernels
                self.assertLess(kilobytes[-1], 1.05 * kilobytes[1])
            server.process.terminate()
            self.assertEqual(server.wait(), 0)


if __name__ == "__main__":
    unittest.main()
