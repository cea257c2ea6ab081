"""A real model, which tegula-llm itself downloads into the user's cache: its ids, its logits and its replies."""

import re
import subprocess
import unittest
from pathlib import Path

from varied_text import varied_texts

from support import PROGRAMS, REAL_MODEL, Test, llm, require, skip

require("torch", "transformers")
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
        compare = [PROGRAMS / "tegula-llm-compare-logits", self.scratch]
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
        self.assertEqual(len(ours), 4, report)
        self.assertLess(max(ours), theirs, report)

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


if __name__ == "__main__":
    unittest.main()
