"""A real model, which tegula-llm itself downloads into the user's cache: its ids, its logits and its replies."""

import re
import subprocess
import unittest
from pathlib import Path

from serving import Server, user
from varied_text import varied_texts

from support import IS_LONG, PROGRAMS, REAL_MODEL, Test, llm, require, skip

require("openai", "torch", "transformers")
import openai  # noqa: E402
import torch  # noqa: E402
from huggingface_hub import hf_hub_download  # noqa: E402
from make_checkpoints import STEPS, write_reference  # noqa: E402
from safetensors.torch import load_file, save_file  # noqa: E402
from tokenizers import Tokenizer  # noqa: E402
from transformers import AutoModelForCausalLM, AutoTokenizer  # noqa: E402

first_run = llm("run", "-m", REAL_MODEL, "-p", "What is the capital of France?", "--max-tokens", 30)
if first_run.returncode != 0 and "was not downloaded" in first_run.stderr:
    skip(first_run.stderr)
FOLDER = Path(hf_hub_download(REAL_MODEL, "config.json", local_files_only=True)).parent
TOKENIZER = str(FOLDER / "tokenizer.json")
STORY = (
    "The lighthouse keeper climbed the stairs every evening at dusk. She trimmed the wick, polished the lens and wrote "
    "the weather in a green book. One night in November a fishing boat lost its mast in a storm, and the crew steered "
    "by her light until they reached the harbour. In the morning they brought her a basket of herring, and she wrote "
    "their names in the green book too. Years later, when the lamp was made electric, the book went to the museum."
)


class RealModel(Test):
    def test_ids_equal_the_reference(self) -> None:
        texts, reference = varied_texts(4000, seed=1), Tokenizer.from_file(TOKENIZER)
        for text, ours in zip(texts, self.probe({"tokenizer": TOKENIZER, "texts": texts}), strict=True):
            self.assertEqual(ours["ids"], reference.encode(text).ids, ascii(text))

    def test_logits_match_transformers_in_f32_and_are_closer_than_its_own_in_bf16(self) -> None:
        weights, reference = self.scratch / "model.safetensors", self.scratch / "reference.safetensors"
        compare = [PROGRAMS / "tegula-llm-compare-logits", *([] if IS_LONG else ["--alone"]), self.scratch]
        for name in ("config.json", weights.name):
            (self.scratch / name).symlink_to(FOLDER / name)
        ids = torch.tensor(Tokenizer.from_file(TOKENIZER).encode(STORY).ids)
        self.assertGreater(len(ids), STEPS + 16)
        write_reference(self.scratch, ids, reference)

        # Trained weights amplify rounding more than random ones, by an amount that depends on the processor.
        with torch.no_grad():
            model = AutoModelForCausalLM.from_pretrained(self.scratch, dtype=torch.bfloat16)
            rounded, exact = model(ids[None], logits_to_keep=STEPS + 1).logits[0], load_file(reference)["logits"]
        theirs = ((rounded - exact).square().mean(1).sqrt() / exact.std(1)).max().item()
        report = subprocess.run(compare, capture_output=True, text=True).stdout
        ours = [float(error) for error in re.findall(r" (\d\.\de[-+]\d+)", report)]
        self.assertEqual(len(ours), 6 if IS_LONG else 4, report)
        self.assertLess(max(ours[:4]), theirs, report)  # any others are of the likeliest tokens alone

        weights.unlink()
        save_file({name: tensor.float() for name, tensor in load_file(FOLDER / weights.name).items()}, weights)
        self.assertEqual(subprocess.run(compare).returncode, 0)

    def test_answers_a_question(self) -> None:
        self.assertIn("Paris", self.output(first_run))

    def test_a_chat_remembers_and_is_rendered_as_transformers_renders_it(self) -> None:
        lines = ["My dog is called Biscuit. Say hello to him.", "What is my dog called?"]
        first, second = self.replies("chat", "-m", REAL_MODEL, "--max-tokens", 30, stdin="\n".join(lines))
        self.assertIn("Biscuit", second["text"])
        self.assertGreaterEqual(second["reused_tokens"], len(first["prompt_ids"]))
        turns = [("user", lines[0]), ("assistant", first["text"]), ("user", lines[1])]
        messages = [{"role": role, "content": content} for role, content in turns]
        text = AutoTokenizer.from_pretrained(FOLDER).apply_chat_template(
            messages, add_generation_prompt=True, tokenize=False
        )
        self.assertEqual(second["prompt_ids"], Tokenizer.from_file(TOKENIZER).encode(text).ids)

    def test_the_official_client_gets_what_it_expects(self) -> None:
        question = {"model": "toy", "messages": user("What is the capital of France?"), "max_completion_tokens": 12}
        with Server(REAL_MODEL) as server:
            # Strict validation holds each answer to the types that are generated from OpenAI's schema.
            url = f"http://127.0.0.1:{server.port}/v1"
            with openai.OpenAI(base_url=url, api_key="none", max_retries=0, _strict_response_validation=True) as client:
                self.assertEqual([model.id for model in client.models.list()], [client.models.retrieve("toy").id])
                whole = client.chat.completions.create(**question, n=2, logprobs=True, top_logprobs=3)
                with client.chat.completions.stream(**question, stream_options={"include_usage": True}) as stream:
                    streamed = stream.until_done().current_completion_snapshot
                continued = client.completions.create(model="toy", prompt=STORY[:40], max_tokens=1, logprobs=5)
                with self.assertRaises(openai.BadRequestError) as refusal:
                    client.chat.completions.create(**question, response_format={"type": "json_object"})
        self.assertEqual(refusal.exception.param, "response_format")
        for choice in whole.choices:
            self.assertIn("Paris", choice.message.content)
            self.assertEqual("".join(token.token for token in choice.logprobs.content), choice.message.content)
        self.assertIn("Paris", streamed.choices[0].message.content)
        self.assertEqual(streamed.usage.prompt_tokens_details.cached_tokens, whole.usage.prompt_tokens - 1)

        tokenizer = Tokenizer.from_file(TOKENIZER)
        model = AutoModelForCausalLM.from_pretrained(FOLDER, dtype=torch.float32)
        expected = model(torch.tensor([tokenizer.encode(STORY[:40]).ids])).logits[0, -1].log_softmax(0)
        for token, logprob in continued.choices[0].logprobs.top_logprobs[0].items():
            self.assertAlmostEqual(logprob, expected[tokenizer.encode(token).ids[0]].item(), delta=0.15)


if __name__ == "__main__":
    unittest.main()
