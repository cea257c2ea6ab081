"""What picks a reply's tokens and what ends it: the model's settings, and the flags that override them."""

import json
import math
import unittest
from pathlib import Path

import toy_model as toy
from toy_model import END, OTHER_END, saying

from support import ToyTest, llm

COLON = ord(":")
ABC = toy.dictated_weights({token: [*b"abc"] for token in b":abc"})  # each is 0.70 times as likely as the one before


class GenerationTest(ToyTest):
    def configured(self, tensors: toy.Tensors, **settings: object) -> Path:
        model = self.model(tensors)
        (model / "generation_config.json").write_text(json.dumps(settings))
        return model

    def text(self, model: Path, *flags: object) -> str:
        return self.reply("run", "-m", model, "-p", "x", *flags)["text"]


class Picking(GenerationTest):
    def test_sampling_follows_the_file_and_then_the_flags(self) -> None:
        model = self.configured(ABC, do_sample=True, top_k=2, max_new_tokens=60)
        self.assertEqual(self.text(model, "--temperature", 0), "a" * 60)
        self.assertEqual(set(self.text(model, "--seed", 1)), set("ab"))
        self.assertEqual(set(self.text(model, "--seed", 1, "--top-k", 0)), set("abc"))
        self.assertEqual(set(self.text(model, "--seed", 1, "--top-k", 0, "--top-p", 0.6)), set("ab"))
        self.assertEqual(self.text(model, "--seed", 1), self.text(model, "--seed", 1))
        self.assertNotEqual(self.text(model, "--seed", 1), self.text(model, "--seed", 2))
        self.assertNotEqual(self.text(model), self.text(model))
        model = self.configured(ABC, do_sample=True, min_p=0.6, max_new_tokens=60)
        self.assertEqual(set(self.text(model, "--seed", 1)), set("ab"))
        self.assertEqual(set(self.text(model, "--seed", 1, "--min-p", 0.4)), set("abc"))

    def test_a_flag_that_needs_sampling_turns_it_on(self) -> None:
        for settings, temperature in (({}, 1), ({"temperature": 5}, 5), ({"temperature": 0, "top_k": 1}, 1)):
            model = self.configured(ABC, max_new_tokens=60, **settings)
            self.assertEqual(self.text(model), "a" * 60)
            for flag in (["--top-p", 0.9], ["--top-k", 3], ["--min-p", 0.1]):
                text = self.text(model, "--seed", 1, *flag)
                self.assertEqual(set(text), set("abc"))
                self.assertEqual(text, self.text(model, "--seed", 1, "--temperature", temperature, *flag))

    def test_a_repetition_penalty_counts_the_prompt_and_the_reply(self) -> None:
        model = self.configured(ABC, repetition_penalty=1.2, max_new_tokens=4)
        self.assertEqual(self.text(model), "bcaa")  # "assistant" has an a
        self.assertEqual(self.text(model, "--repetition-penalty", 1), "aaaa")
        turns = self.replies("chat", "-m", model, stdin="x\nx\n/clear\nb\n")
        self.assertEqual([turn["text"] for turn in turns], ["bcaa", "aaaa", "caaa"])

    def test_any_other_setting_that_changes_tokens_is_refused_until_it_is_ignored(self) -> None:
        always = {
            "num_beams": 4,
            "num_return_sequences": 2,
            "no_repeat_ngram_size": 3,
            "encoder_no_repeat_ngram_size": 3,
            "encoder_repetition_penalty": 1.1,
            "guidance_scale": 2,
            "bad_words_ids": [[1, 2]],
            "sequence_bias": [[[1], -1.0]],
            "force_words_ids": [[1]],
            "forced_bos_token_id": 0,
            "forced_eos_token_id": END,
            "exponential_decay_length_penalty": [5, 1.5],
            "dola_layers": "high",
            "watermarking_config": {},
            "max_time": 1.5,
            "token_healing": True,
            "cache_implementation": "quantized",
        }
        sampled = {"typical_p": 0.9, "epsilon_cutoff": 0.001, "eta_cutoff": 0.001, "top_h": 0.5}
        for key, value in (always | sampled | {"penalty_alpha": 0.6}).items():
            model = self.configured(saying(*b"Hi", END), eos_token_id=END, do_sample=key in sampled, **{key: value})
            self.assert_refused(llm("run", "-m", model, "-p", "x"), "generation_config.json", f"--ignore-setting {key}")
        self.assertEqual(self.text(model, "--ignore-setting", "penalty_alpha"), "Hi")
        neutral = {"num_beams": 1, "no_repeat_ngram_size": 0, "bad_words_ids": None, "length_penalty": 2}
        self.assertEqual(self.text(self.configured(saying(*b"Hi", END), eos_token_id=END, **neutral | sampled)), "Hi")
        (self.model(num_beams=4) / "generation_config.json").unlink()
        self.assert_refused(llm("run", "-m", model, "-p", "x"), "/config.json", "num_beams")


class Ending(GenerationTest):
    def test_any_end_id_stops_unprinted(self) -> None:
        reply = self.reply("run", "-m", self.model(saying(*b"a", OTHER_END, *b"b")), "-p", "x")
        self.assertEqual((reply["text"], reply["stop"]), ("a", "end"))
        self.assertEqual(self.text(self.configured(saying(*b"a.b"), eos_token_id=ord("."))), "a")

    def test_the_tokenizers_end_token_and_the_templates_stop_it_too(self) -> None:
        model = self.configured(saying(*b"a", END, *b"b", OTHER_END), eos_token_id=OTHER_END)
        self.assertEqual([self.text(model), self.reply("chat", "-m", model, stdin="x")["text"]], ["a", "a"])
        raw = ["run", "-m", model, "--raw", "-p", ":"]
        self.assertEqual(self.reply(*raw)["text"], "ab")
        for name in ("tokenizer_config.json", "special_tokens_map.json"):
            for token in ("<|im_end|>", {"content": "<|im_end|>"}):
                (model / name).write_text(json.dumps({"eos_token": token}))
                self.assertEqual(self.reply(*raw)["text"], "a")
            (model / name).unlink()

    def test_a_stop_string_ends_it_where_it_ends(self) -> None:
        for stops, text in ((["zz", "bc"], "abc"), (":a", "a"), ([":"], "abcd")):
            reply = self.reply("run", "-m", self.configured(saying(*b"abcd", END), stop_strings=stops), "-p", "x")
            self.assertEqual((reply["text"], reply["stop"]), (text, "end"))

    def test_a_reply_that_the_file_cuts_short_says_so(self) -> None:
        for settings, text in (({"max_new_tokens": 3, "max_length": 3}, ":::"), ({"max_length": 4}, "::")):
            run = ["run", "-m", self.configured(saying(COLON), **settings), "--raw", "-p", "::"]
            result = llm(*run)
            self.assertEqual(self.output(result), text + "\n")
            self.assertRegex(result.stderr, f"{next(iter(settings))} of .*generation_config.json.*--max-tokens")
            result = llm(*run, "--max-tokens", 5)
            self.assertEqual((self.output(result), result.stderr), (":::::\n", ""))
        self.assert_refused(llm(*run[:-1], "::::"), "max_length of 4", "--max-tokens")

    def test_the_context_bounds_prompt_and_reply_with_advice_that_works(self) -> None:
        run = ["run", "-m", self.model(saying(COLON)), "--raw", "--max-tokens", 10]
        self.assert_refused(llm(*run, "--context", 16, "-p", ":" * 17), "17 tokens", "--context, to between 18 and 256")
        self.assertIn("raise --context", llm(*run, "--context", 18, "-p", ":" * 17).stderr)
        reply = self.reply(*run, "--context", 16, "-p", ":" * 14)
        self.assertEqual((reply["text"], reply["stop"]), ("::", "length"))
        self.assertEqual(self.reply(*run, "-p", ":")["text"], ":" * 10)
        self.assert_refused(llm(*run, "--context", 257, "-p", ":"), "256 positions")
        for flags in (["-p", ":" * 256], ["-p", ":" * 256, "--context", 16], ["-p", ":" * 255]):
            errors = llm(*run, *flags).stderr
            self.assertIn("shorten", errors)
            self.assertNotIn("--context", errors)
        chat = llm("chat", *run[1:3], "--max-tokens", 1, stdin=("x" * 150 + "\n") * 2)
        self.assertIn("/clear", chat.stderr)


class Arithmetic(GenerationTest):
    def test_logits_that_mean_nothing_are_an_error(self) -> None:
        for token, value, printed in ((":", math.nan, ""), ("i", 1e20, "Hi")):
            tensors = saying(*b"Hi", END)
            tensors["model.embed_tokens.weight"][1][ord(token) * toy.HIDDEN + ":Hi".index(token)] = value
            result = llm("run", "-m", self.model(tensors), "-p", "x")
            self.assertEqual((result.returncode, result.stdout), (1, printed))
            self.assertIn("NaN or infinite", result.stderr)

    def test_a_block_of_scores_that_are_all_minus_infinity_has_no_weight(self) -> None:
        # Columns 0 and 1 stand for the first two tokens. Row 7 of a head is its slowest to rotate.
        tensors = toy.dictated_weights({ord("a"): [COLON], COLON: [*b"n"], ord("y"): [END], 0: [*b"y"]})
        for name, row, column, value in (("q", 7, 1, 1e20), ("k", 7, 0, -1e20), ("v", 0, 1, 1), ("o", 3, 0, 1)):
            tensors[f"model.layers.0.self_attn.{name}_proj.weight"][1][row * toy.HIDDEN + column] = value
        # Only if the colon attends to itself alone does its value outweigh its own successor.
        reply = self.reply("run", "-m", self.model(tensors, rope_theta=1e15), "--raw", "-p", "a" * 70)
        self.assertEqual(reply["text"], ":y")


if __name__ == "__main__":
    unittest.main()
