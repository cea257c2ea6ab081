"""A bundle of a model's kernels lacks none. The driver and the compiler are fakes, so the replies mean nothing."""

import itertools
import os
import subprocess
import unittest

import toy_model as toy
from serving import COMPLETE, Server

from support import PROGRAMS, Test, llm

FAKES = PROGRAMS.parent / "fakes"


class Bundle(Test):
    def test_serves_any_prompt_context_and_sampling_with_only_the_driver(self) -> None:
        model = toy.write_model(self.scratch / "model", toy.random_weights(), max_position_embeddings=400)
        shared = os.environ | {"TEGULA_CACHE_MB": "0", "LD_LIBRARY_PATH": str(FAKES), "FAKE_CUDA_MEMORY": str(1 << 28)}
        writer = [PROGRAMS / "tegula-llm-test-kernels-writer", self.scratch / "bundle", "file", "cuda", "sm_90:4"]
        subprocess.run(writer, cwd=model, env=shared | {"TEGULA_NVRTC": str(FAKES / "libfake-nvrtc.so")}, check=True)

        bare = shared | {"TEGULA_NVRTC": "absent"}
        bundled = bare | {"TEGULA_BUNDLES": str(self.scratch / "bundle")}
        command = ["run", "-m", model, "--device", "cuda", "--raw", "--max-tokens", 70]
        self.assert_refused(llm(*command, "-p", "x", env=bare), "NVRTC")
        cuts = [["--top-k", 9], ["--top-p", 0.9], ["--min-p", 0.1]]
        mixed = [sum(some, []) for count in (1, 2, 3) for some in itertools.combinations(cuts, count)]
        samplings = itertools.cycle([[], ["--temperature", 1], ["--repetition-penalty", 1.3], *mixed])
        for tokens, context in ((1, 2), (2, 65), (63, 400), (64, 129), (129, 256), (333, 400)):
            for sampling in next(samplings), next(samplings), next(samplings):
                reply = self.reply(*command, "-p", "x" * tokens, "--context", context, *sampling, env=bundled)
                self.assertEqual(len(reply["ids"]), min(70, context - tokens))
        turns = "".join("x" * length + "\n" for length in (1, 40, 100))
        replies = self.replies("chat", "-m", model, "--device", "cuda", "--max-tokens", 3, stdin=turns, env=bundled)
        self.assertEqual([reply["reused_tokens"] > 0 for reply in replies], [False, True, True])
        with Server(model, "--device", "cuda", "--max-batch", 40, env=bundled) as server:
            for count, fields in (
                (1, {"logprobs": 1}),
                (3, {"top_k": 5, "logprobs": 1}),
                (37, {"presence_penalty": 1}),
            ):
                prompts = [chr(65 + i) * (1 + 97 * i % 300) for i in range(count)]
                usage = server.answer(COMPLETE, prompt=prompts, max_tokens=5, **fields)["usage"]
                self.assertEqual(usage["completion_tokens"], 5 * count)


if __name__ == "__main__":
    unittest.main()
