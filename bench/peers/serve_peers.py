"""The clients of suite serve, and transformers' continuous batching as its peer. tegula-bench gives the device.

Each line of input is a JSON request, answered by one line. It has "lengths", a pair of tokens in and out for each
prompt, and a "seed" for their tokens. With a "url" they are streamed from that server, at once or at a "rate" a second.
"""

import asyncio
import json
import random
import statistics
import sys
import time
from typing import Any
from urllib.parse import urlsplit

from llm_peers import random_qwen3

LIMIT_SECONDS = 60  # transformers would take many minutes over the whole load


def prompts_of(request: dict) -> list[list[int]]:
    source = random.Random(request["seed"])
    return [source.choices(range(10000), k=tokens) for tokens, _ in request["lengths"]]


async def stream(url: str, body: dict, delay: float) -> list[float]:
    """When the request was sent, and when each of its tokens came."""
    await asyncio.sleep(delay)
    address, data = urlsplit(url), json.dumps(body).encode()
    times = [time.perf_counter()]
    reader, writer = await asyncio.open_connection(address.hostname, address.port)
    writer.write(b"POST /v1/completions HTTP/1.0\r\nContent-Type: application/json\r\n")
    writer.write(b"Content-Length: %d\r\n\r\n%s" % (len(data), data))
    rest = b""
    while received := await reader.read(1 << 16):
        events, _, rest = (rest + received).rpartition(b"\n\n")
        times += [time.perf_counter()] * events.count(b'"finish_reason":null')
    writer.close()
    if len(times) != 1 + body["max_tokens"]:
        raise RuntimeError(f"a reply has {len(times) - 1} of {body['max_tokens']} tokens: {rest[-300:]!r}")
    return times


async def over_http(request: dict) -> dict:
    source, delay, streams = random.Random(0), 0.0, []
    for prompt, (_, tokens) in zip(prompts_of(request), request["lengths"], strict=True):
        streams.append(stream(request["url"], {"prompt": prompt, "max_tokens": tokens, "stream": True}, delay))
        delay += source.expovariate(request["rate"]) if "rate" in request else 0
    replies = await asyncio.gather(*streams)
    firsts = [times[1] - times[0] for times in replies]
    gaps = [after - before for times in replies for before, after in zip(times[1:], times[2:], strict=False)]
    answer: dict[str, Any] = {"seconds": max(times[-1] for times in replies) - min(times[0] for times in replies)}
    for name, values in (("first", firsts), ("between", gaps)):
        answer[name] = [statistics.median(values), statistics.quantiles(values, n=100, method="inclusive")[-1]]
    return answer


def by_transformers(request: dict, device: str) -> dict:
    import transformers

    model = random_qwen3(json.dumps(request["qwen3"]), device)
    settings = transformers.GenerationConfig(do_sample=False, eos_token_id=-1, max_new_tokens=1024)
    with model.continuous_batching_context_manager(generation_config=settings) as manager:

        def run(prompts: list[list[int]], counts: list[int], limit: float) -> dict:
            start, made = time.perf_counter(), dict[str, int]()
            for prompt, count in zip(prompts, counts, strict=True):
                manager.add_request(prompt, max_new_tokens=count, streaming=True)
            while sum(made.values()) < sum(counts) and time.perf_counter() - start < limit:
                result = manager.get_result(timeout=600)
                if result is None or result.error:
                    raise RuntimeError(f"transformers left some tokens out: {result and result.error}")
                made[result.request_id] = len(result.generated_tokens)
            return {"seconds": time.perf_counter() - start, "tokens": sum(made.values())}

        run([[i] * 100 for i in range(8)], [8] * 8, 600)
        answer = run(prompts_of(request), [tokens for _, tokens in request["lengths"]], LIMIT_SECONDS)
        manager.stop(hard_stop=True)
        return answer


def main() -> None:
    answers, sys.stdout = sys.stdout, sys.stderr  # the packages print
    for line in sys.stdin:
        request = json.loads(line)
        try:
            answer = asyncio.run(over_http(request)) if "url" in request else by_transformers(request, sys.argv[1])
        except Exception as error:
            answer = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
