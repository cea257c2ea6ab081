"""The settings in a model's files, against transformers on the same folder."""

import inspect
import json
import re
import unittest
from pathlib import Path

import toy_model as toy

from support import ToyTest, llm, require

require("torch", "transformers")
import torch  # noqa: E402
import transformers  # noqa: E402

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


class Generation(ToyTest):
    def test_greedy_replies_are_equal(self) -> None:
        tensors = toy.random_weights()
        for token in range(toy.PADDING, toy.VOCABULARY):
            tensors["lm_head.weight"][1][token * toy.HIDDEN : (token + 1) * toy.HIDDEN] = [0] * toy.HIDDEN
        model, prompt = self.model(tensors), "A prompt."

        def both(**settings: object) -> list[int]:
            settings = {"max_length": 70} | settings
            (model / "generation_config.json").write_text(json.dumps(settings))
            ours = self.reply("run", "-m", model, "--raw", "-p", prompt)
            reference = transformers.AutoModelForCausalLM.from_pretrained(model)
            theirs = reference.generate(torch.tensor([[*prompt.encode()]]))[0, len(prompt) :].tolist()
            self.assertEqual(ours["ids"] + [settings.get("eos_token_id")] * (ours["stop"] == "end"), theirs, settings)
            return theirs

        plain = both()
        for settings in (
            {"repetition_penalty": 1.2},
            {"repetition_penalty": 0.7},
            {"max_new_tokens": 5},
            {"suppress_tokens": plain[2:4]},
            {"begin_suppress_tokens": plain[:3]},
        ):
            self.assertNotEqual(both(**settings), plain)
        ended = both(eos_token_id=plain[3])
        for extra in (0, 1):
            for settings in ({"min_new_tokens": 3 + extra}, {"min_length": len(prompt) + 3 + extra}):
                self.assertEqual(both(eos_token_id=plain[3], **settings) == ended, extra == 0)

    def test_each_of_its_settings_is_read_or_known_to_change_no_token(self) -> None:
        harmless = """_commit_hash _from_model_config transformers_version bos_token_id pad_token_id
            decoder_start_token_id early_stopping length_penalty diversity_penalty num_beam_groups low_memory use_cache
            cache_config max_cache_len compile_config disable_compile continuous_batching_config prefill_chunk_size
            output_attentions output_hidden_states output_scores output_logits return_dict_in_generate
            renormalize_logits remove_invalid_values use_mtp speculation_type num_assistant_tokens
            num_assistant_tokens_schedule assistant_confidence_threshold prompt_lookup_num_tokens
            max_matching_ngram_size assistant_early_exit assistant_lookbehind target_lookbehind""".split()
        names = set(re.findall(r'kwargs\.pop\("(\w+)"', inspect.getsource(transformers.GenerationConfig.__init__)))
        self.assertIn("min_p", names)
        model = self.model()
        for name in sorted(names - set(harmless)):
            settings = {"do_sample": name != "penalty_alpha", name: {"of the wrong": "type"}}
            (model / "generation_config.json").write_text(json.dumps(settings))
            self.assert_refused(llm("run", "-m", model, "-p", "x"), f'"{name}"')


class Tokens(ToyTest):
    TEXT = "a<|im_end|> <new><think> <other>e\u0301e\u0301 <|endoftext|>!"
    TEMPLATE = "{{ bos_token }}|{{ eos_token }}|{{ pad_token }}|{{ image_token }}|{{ messages[0].content }}"

    def folder(self, config: dict, **files: dict) -> Path:
        folder = self.scratch / str(len(list(self.scratch.iterdir())))
        folder.mkdir()
        known = toy.tokenizer()
        del known["model"]["vocab"][toy.spelling(b"\xf0\x9f\x98")]  # the ids must have no gap
        known["added_tokens"].append({"id": 261, "content": "<|endoftext|>", "special": True})
        for token in known["added_tokens"]:
            token |= dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
        for step in ("pre_tokenizer", "decoder"):
            known[step] |= {"add_prefix_space": False, "trim_offsets": False}
        config = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": self.TEMPLATE} | config
        for name, contents in ({"tokenizer": known, "tokenizer_config": config} | files).items():
            (folder / f"{name}.json").write_text(json.dumps(contents))
        return folder

    def test_ids_and_template_variables_are_equal(self) -> None:
        decoder = {"262": {"content": "<new>", "special": False}, "263": {"content": "\u00e9\u00e9"}}
        older = {"special_tokens_map": {"eos_token": {"content": "<other>"}}, "added_tokens": {"<new>": 262}}
        for config, files in (
            ({}, {}),
            ({"add_bos_token": True, "bos_token": "<|im_start|>", "add_prefix_space": True}, {}),
            ({"added_tokens_decoder": decoder}, {}),
            ({"added_tokens_decoder": decoder, "eos_token": "<|im_end|>"}, older),
            ({"eos_token": "<|im_end|>", "bos_token": "<think>"}, older),
            ({"pad_token": "<new>", "bos_token": "<other>"}, {}),
            ({"pad_token": "<new>"}, {"special_tokens_map": {"pad_token": None}}),
            ({"additional_special_tokens": ["<other>", "<think>", "<new>"]}, {}),
            ({"extra_special_tokens": ["<new>"], "image_token": "<other>"}, {}),
            ({"extra_special_tokens": {"image_token": "<new>"}}, {}),
            ({}, {"special_tokens_map": {"additional_special_tokens": ["<new>"], "image_token": "<other>"}}),
            ({"tokenizer_class": "Qwen2Tokenizer"}, {}),
            ({"tokenizer_class": "Qwen2TokenizerFast", "pad_token": None}, {}),
        ):
            with self.subTest(config=config, files=files):
                folder = self.folder(config, **files)
                reference = transformers.AutoTokenizer.from_pretrained(folder)
                self.assertEqual(
                    self.reply("tokenize", "-m", folder, "-p", self.TEXT)["ids"], reference.encode(self.TEXT)
                )
                chat = reference.apply_chat_template([{"role": "user", "content": "x"}], return_dict=False)
                self.assertEqual(self.reply("tokenize", "-m", folder, "--chat", "-p", "x")["ids"], chat)

    def test_what_cannot_be_followed_is_refused(self) -> None:
        for key, config in {
            "split_special_tokens": {"split_special_tokens": True},
            "add_prefix_space": {"add_prefix_space": True, "tokenizer_class": "GPT2Tokenizer"},
            "fix_mistral_regex": {"fix_mistral_regex": True},
            "fast_tokenizer_files": {"fast_tokenizer_files": ["tokenizer.4.0.json"]},
            "auto_map": {"tokenizer_class": "Own", "auto_map": {"AutoTokenizer": ["own.Own", None]}},
            "rstrip": {"added_tokens_decoder": {"257": {"content": "<|im_end|>", "rstrip": True}}},
            "next id, which is 262": {"added_tokens_decoder": {"263": {"content": "<new>"}}},
            "disagrees": {"added_tokens_decoder": {"257": {"content": "<new>"}}},
        }.items():
            self.assert_refused(llm("tokenize", "-m", self.folder(config), "-p", "x"), "tokenizer_config.json", key)


if __name__ == "__main__":
    unittest.main()
