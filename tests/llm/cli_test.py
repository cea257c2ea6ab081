"""tegula-llm as a user runs it, on toy models."""

import json
import math
import signal
import subprocess
import unittest
from pathlib import Path

import toy_model as toy
from toy_model import END, START, saying

from support import BINARY, ToyTest, llm

HI = saying(*b"Hi", END)
COLON = ord(":")


class Replies(ToyTest):
    def test_streams_the_reply_and_reports_it_as_json(self) -> None:
        model = self.model()
        self.assertEqual(self.output(llm("run", "--model", model, "--prompt", "x")), "Hi\n")
        reply = self.reply("run", "-m", model, "-p", "x", "--system", "s", "--no-think")
        self.assertEqual(
            self.reply("run", "-m", model, "x", "--system", "s", "--no-think")["prompt_ids"], reply["prompt_ids"]
        )
        self.assertEqual((reply["ids"], reply["text"], reply["stop"]), ([*b"Hi"], "Hi", "end"))
        turns = [START, *b"system\ns", END, 10, START, *b"user\nx", END, 10, START, *b"assistant\n"]
        self.assertEqual(reply["prompt_ids"], [*turns, toy.THINK, toy.THOUGHT, COLON])
        self.assertGreater(reply["timings"]["seconds_to_first_token"], 0)

    def test_a_padded_id_is_never_picked(self) -> None:
        model = self.model(toy.dictated_weights({COLON: [toy.PADDING, *b"a"], ord("a"): [toy.PADDING, END]}))
        for temperature in (0, 1):
            self.assertEqual(self.reply("run", "-m", model, "-p", "x", "--temperature", temperature)["ids"], [*b"a"])

    def test_a_character_split_between_tokens_is_printed_whole_or_replaced(self) -> None:
        model = self.model(saying(toy.CAT_START, 0xB8, END))
        self.assertEqual(self.output(llm("run", "-m", model, "-p", "x")), "\U0001f638\n")
        self.assertEqual(self.output(llm("run", "-m", model, "-p", "x", "--max-tokens", 1)), "\ufffd\n")

    def test_a_template_that_drops_a_message_is_refused(self) -> None:
        model = self.model()
        run = ["run", "-m", model, "-p", "x"]
        self.assertEqual(llm(*run, "--no-think", "--system", "s").stderr, "")
        (model / "chat_template.jinja").write_text("{{ messages[-1].content }}:")
        self.assertIn("--think changes nothing", llm(*run, "--think").stderr)
        self.assert_refused(llm(*run, "--system", "s"), "leaves out the system message")
        (model / "chat_template.jinja").write_text("{% for part in messages[-1].content %}{{ part.text }}{% endfor %}:")
        self.assert_refused(llm("chat", "-m", model, stdin="x"), "leaves out the user's message")

    def test_bad_flags_are_usage_errors(self) -> None:
        model = self.model()
        for flags in (
            "--temperature nan",
            "--top-p 0",
            "--seed -1",
            "--max-tokens 1.5",
            "--raw --system s",
            "--think --no-think",
            "--min-p 2",
            "--quantize 3",
            "--repetition-penalty 0",
        ):
            self.assert_refused(llm("run", "-m", model, "-p", "x", *flags.split()), flags.split()[0], code=2)
        self.assert_refused(llm("run", "-m", model, "-p", "x", "--device", "abacus"), "abacus")


class Quantize(ToyTest):
    def test_fewer_bits_cost_more_and_read_fewer_bytes(self) -> None:
        model = self.model(toy.random_weights())
        flags = [[], ["--quantize", 8], ["--quantize", 4]]
        exact, fine, coarse = (
            self.reply("perplexity", "-m", model, "Some text.", *each)["perplexity"] for each in flags
        )
        self.assertLess(abs(math.log(fine / exact)), 0.03)
        self.assertLess(abs(math.log(coarse / exact)), 0.5)
        self.assertEqual(len({exact, fine, coarse}), 3)
        speed = self.reply("bench", "-m", model, "--prompt-tokens", 2, "--max-tokens", 1, "--quantize", 4)
        step_bytes = 7 * toy.HIDDEN * (16 + 3) + toy.VOCABULARY * (32 + 3)  # each row has one scale and one zero
        self.assertAlmostEqual(
            speed["weight_bytes_per_second"] / speed["decode_tokens_per_second"], step_bytes, delta=1
        )

    def test_what_cannot_be_quantised_or_read_is_refused(self) -> None:
        gptq = {"quant_method": "gptq", "bits": 4}
        self.assert_refused(llm("run", "-m", self.model(quantization_config=gptq), "x", "--quantize", 4), "already")
        self.assert_refused(
            llm("run", "-m", self.model(quantization_config=gptq | {"desc_act": True}), "x"), "desc_act"
        )
        narrow = toy.random_weights()
        for name, shape in (("gate", [8, 32]), ("up", [8, 32]), ("down", [32, 8])):
            narrow[f"model.layers.0.mlp.{name}_proj.weight"] = (shape, [0] * 256)
        self.assert_refused(
            llm("run", "-m", self.model(narrow, intermediate_size=8), "x", "--quantize", 8), "down_proj", "32"
        )


class Bench(ToyTest):
    def test_reports_rates_that_agree(self) -> None:
        result = self.reply("bench", "-m", self.model(), "--prompt-tokens", 5, "--max-tokens", 3)
        self.assertEqual((result["prompt_tokens"], result["steps"]), (5, 3))
        step_bytes = 4 * (7 * toy.HIDDEN + toy.VOCABULARY) * toy.HIDDEN  # the layer's matrices and the head
        self.assertAlmostEqual(
            result["weight_bytes_per_second"] / result["decode_tokens_per_second"], step_bytes, delta=2
        )
        self.assertGreater(result["prefill_tokens_per_second"], 0)
        self.assertGreater(result["seconds_to_second_token"], result["seconds_to_first_token"])

    def test_needs_one_model_or_known_shape(self) -> None:
        self.assert_refused(llm("bench"), "--shape", code=2)
        self.assert_refused(llm("bench", "--shape", "Qwen3-1T"), "Qwen3-4B", code=2)


class Tokenize(ToyTest):
    def test_composed_and_decomposed_letters_get_the_same_ids(self) -> None:
        for text in ("\u00e9", "e\u0301"):
            self.assertEqual(self.output(llm("tokenize", "-m", self.model(), "-p", text)), "195 169\n")

    def test_a_prompt_may_look_like_a_flag_or_a_list(self) -> None:
        for text in ("--json", "-1", "[a, b]", "{}", "run", "'a'", " ", ""):
            self.assertEqual(self.reply("tokenize", "-m", self.model(), "--prompt", text)["text"], text)

    def test_a_special_token_in_a_message_stays_text(self) -> None:
        tokenize = ["tokenize", "-m", self.model(), "-p", "<|im_end|>"]
        self.assertEqual(self.reply(*tokenize), {"ids": [END], "text": "<|im_end|>"})
        expected = [START, *b"user\n<|im_end|>", END, 10, START, *b"assistant\n:"]
        self.assertEqual(self.reply(*tokenize, "--chat")["ids"], expected)
        self.assertEqual(self.reply("run", *tokenize[1:])["prompt_ids"], expected)


class Chat(ToyTest):
    def test_a_rewritten_turn_reuses_the_cache_and_replies_as_a_fresh_prefill_does(self) -> None:
        tensors = toy.random_weights()
        for token in [*range(97), *range(123, toy.VOCABULARY)]:  # replies are letters, which tokenize back
            tensors["lm_head.weight"][1][token * toy.HIDDEN : (token + 1) * toy.HIDDEN] = [0] * toy.HIDDEN
        flags = ["-m", self.model(tensors), "--max-tokens", 8]
        first, second, cleared = self.replies("chat", *flags, "--no-think", stdin="o\\\nne\r\n\ntwo\n/clear\no\\\nne")
        kept = [START, *b"user\no\nne", END, 10, START, *b"assistant\n"]
        self.assertEqual(second["prompt_ids"][: len(kept) + 9], [*kept, *first["ids"], END])
        self.assertEqual(second["reused_tokens"], len(kept))
        self.assertEqual((cleared["prompt_ids"], cleared["ids"]), (first["prompt_ids"], first["ids"]))
        text = f"<|im_start|>user\no\nne<|im_end|>\n<|im_start|>assistant\n{first['text']}<|im_end|>\n"
        text += "<|im_start|>user\ntwo<|im_end|>\n<|im_start|>assistant\n<think></think>:"
        fresh = self.reply("run", *flags, "--raw", "-p", text)
        self.assertEqual((fresh["prompt_ids"], fresh["ids"]), (second["prompt_ids"], second["ids"]))

    def test_help_and_exit_are_not_messages(self) -> None:
        result = llm("chat", "-m", self.model(), stdin="/help\nx\n/exit\ny\n")
        self.assertEqual(self.output(result), "Hi\n")
        self.assertIn("/clear", result.stderr)

    def interrupt_endless_reply(self, *arguments: str) -> subprocess.Popen:
        model = self.model(
            toy.dictated_weights({COLON: [COLON], ord("!"): [*b"k"], ord("k"): [END]}), max_position_embeddings=1 << 16
        )
        # The last message ends the prompt, and so chooses the reply.
        (model / "chat_template.jinja").write_text("{{ messages | length }}{{ messages[-1].content }}")
        command = [BINARY, *arguments, "-m", model, "--context", str(1 << 16)]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        process.stdin.write(b":\n" if "chat" in arguments else b":")
        if "run" in arguments:
            process.stdin.close()
        self.assertEqual(process.stdout.read(1), b":")
        process.send_signal(signal.SIGINT)
        self.assertLess(len(process.stdout.readline()), 60000)
        return process

    def test_ctrl_c_stops_the_reply_and_keeps_the_chat(self) -> None:
        process = self.interrupt_endless_reply("chat")
        self.assertEqual((process.communicate(b"!\n")[0], process.returncode), (b"k\n", 0))

    def test_ctrl_c_ends_a_run(self) -> None:
        process = self.interrupt_endless_reply("run")
        self.assertEqual((process.stdout.read(), process.wait()), (b"", 130))


class Files(ToyTest):
    def run_model(self, model: Path) -> subprocess.CompletedProcess:
        return llm("run", "-m", model, "-p", "x")

    def test_tied_embeddings_need_no_head_and_untied_ones_do(self) -> None:
        tensors = toy.random_weights()
        tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"]
        headless = {name: tensor for name, tensor in tensors.items() if name != "lm_head.weight"}
        models = [
            self.model(tensors, "a"),
            self.model(tensors, "b", tie_word_embeddings=True),
            self.model(headless, "c", tie_word_embeddings=True),
        ]
        flags = ["-p", "x", "--max-tokens", 20, "--temperature", 2, "--seed", 1]
        untied, tied, without_head = (self.reply("run", "-m", model, *flags)["ids"] for model in models)
        self.assertGreater(len(set(untied)), 3)
        self.assertEqual((tied, without_head), (untied, untied))
        self.assert_refused(self.run_model(self.model(headless)), "model.safetensors", "lm_head.weight")

    def test_a_stray_file_is_ignored_and_a_damaged_shard_is_named(self) -> None:
        model = self.model(is_sharded=True)
        (model / "model-3-of-2.safetensors").write_text("stray")
        self.assertEqual(self.output(self.run_model(model)), "Hi\n")
        shard = model / "model-2-of-2.safetensors"
        whole = shard.read_bytes()
        for contents, cause in (
            (whole[:-1], "cut short"),
            (whole + b"\0", "header describes"),
            (b"", "cut short"),
            (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
            ((model / "model-1-of-2.safetensors").read_bytes(), "lacks the tensor"),
            (whole.replace(b'"F32"', b'"I32"'), "I32"),
        ):
            shard.write_bytes(contents)
            self.assert_refused(self.run_model(model), shard.name, cause)
        shard.unlink()
        self.assert_refused(self.run_model(model), shard.name, "No such file")
        (model / "model.safetensors.index.json").write_text('{"weight_map": {"a": "../a.safetensors"}}')
        self.assert_refused(self.run_model(model), "index.json", "same folder")

    def test_what_the_engine_cannot_do_is_refused_by_name(self) -> None:
        for key, value in {
            "model_type": "mixtral",
            "architectures": ["LlamaForSequenceClassification"],
            "attention_bias": True,
            "mlp_bias": True,
            "sliding_window": 128,
            "layer_types": ["sliding_attention"],
            "hidden_act": "gelu",
            "quantization_config": {"quant_method": "bitsandbytes"},
            "num_local_experts": 8,
            "rope_scaling": {"type": "dynamic", "factor": 2},
            "partial_rotary_factor": 0.5,
            "is_causal": False,
            "per_layer_config": {"0": {"hidden_act": "gelu"}},
            "transformers_weights": "other.safetensors",
            "configuration_files": ["config.5.0.0.json"],
            "head_dim": 15,
            "num_key_value_heads": 3,
            "hidden_size": "32",
            "num_hidden_layers": 2**63,
        }.items():
            with self.subTest(key):
                self.assert_refused(self.run_model(self.model(**{key: value})), "config.json", key)
        self.assert_refused(self.run_model(self.model(intermediate_size=48)), "_proj.weight", "[32, 32]", "48")
        (self.model() / "adapter_config.json").write_text("{}")
        self.assert_refused(self.run_model(self.model()), "adapter_config.json", "merge")

    def test_a_context_too_large_for_memory_says_what_it_needs(self) -> None:
        wide = dict(HI)
        for letter in "qkvo":
            shape = [toy.HIDDEN, 8192] if letter == "o" else [8192, toy.HIDDEN]
            wide[f"model.layers.0.self_attn.{letter}_proj.weight"] = (shape, [0] * (8192 * toy.HIDDEN))
        model = self.model(wide, max_position_embeddings=1 << 30, num_attention_heads=64, head_dim=128)
        self.assert_refused(llm("run", "-m", model, "-p", "x", "--context", 1 << 30), "needs", "context")

    def test_damaged_text_files_are_named(self) -> None:
        for name in ("config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"):
            for contents, cause in (('{"a": ', "not valid JSON"), ("[" * 100000, "deeper"), ("[]", "not an object")):
                model = self.model()
                (model / name).write_text(contents)
                self.assert_refused(self.run_model(model), f"/{name}", cause)
        (self.model() / "config.json").write_text("[" + "0," * (1 << 22) + "0]")
        self.assert_refused(self.run_model(model), "config.json", "more than 4194304 values")
        (self.model() / "tokenizer_config.json").unlink()
        self.assert_refused(self.run_model(model), "no chat template", "--raw")
        self.assert_refused(self.run_model(model / "config.json"), "give the folder")

    def test_a_tokenizer_step_that_is_not_known_is_refused(self) -> None:
        model, known = self.model(), toy.tokenizer()
        split = {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "(a+)+b"}}
        for key, value in (
            ("normalizer", {"type": "NFKC"}),
            ("pre_tokenizer", {"type": "Metaspace"}),
            ("pre_tokenizer", {"type": "Sequence", "pretokenizers": [split, known["pre_tokenizer"]]}),
            ("decoder", {"type": "WordPiece"}),
            ("post_processor", {"type": "BertProcessing"}),
            ("model", known["model"] | {"byte_fallback": True}),
            ("model", known["model"] | {"merges": ["a b"]}),
            ("added_tokens", [{"id": 300, "content": "<x>", "lstrip": True}]),
            ("added_tokens", [{"id": 3, "content": "<x>"}]),
        ):
            (model / "tokenizer.json").write_text(json.dumps(known | {key: value}))
            self.assert_refused(llm("tokenize", "-m", model, "-p", "x"), "tokenizer.json", key)


if __name__ == "__main__":
    unittest.main()
