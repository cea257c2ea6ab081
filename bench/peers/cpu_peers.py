"""PyTorch's causal attention on the CPU, as a peer of tegula-bench, which gives the number of threads.

Each line of input is a JSON request, answered by one line. {"shape": [...]} prepares the case, and {"turns": n} runs
it n times, after one warm-up run.
"""

import json
import sys
import time

import torch


def main() -> None:
    torch.set_num_threads(int(sys.argv[1]))
    operands: list[torch.Tensor] = []
    for line in sys.stdin:
        request = json.loads(line)
        if "shape" in request:
            operands = [torch.randn(request["shape"]) for _ in range(3)]
        seconds = []
        for _ in range(1 + request.get("turns", 0)):
            start = time.perf_counter()
            torch.nn.functional.scaled_dot_product_attention(*operands, is_causal=True)
            seconds.append(time.perf_counter() - start)
        print(json.dumps({"seconds": seconds[1:]}), flush=True)


if __name__ == "__main__":
    main()
