"""Token ids against the tokenizers package, for pipelines like Qwen's, Llama 3's, SmolLM2's and Mistral's."""

import functools
import json
import os
import resource
import unittest
from pathlib import Path

from varied_text import varied_texts

from support import Test, require

require("tokenizers")
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers  # noqa: E402
from tokenizers.pre_tokenizers import ByteLevel, Digits, Metaspace, Sequence, Split  # noqa: E402

TEXTS = varied_texts(4000)
LONG_RUNS = ["A", "\n", " ", "世"]


def split_as_gpt4(digits: str) -> Sequence:
    words = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+"
    rest = r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    return Sequence([Split(Regex(f"{words}|{digits}|{rest}"), "isolated"), ByteLevel(False, use_regex=False)])


def train(pre_tokenizer: Sequence, texts: list[str], alphabet: list[str]) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    # Training on whole lines gives merges that cross words, so that a wrong split changes the ids.
    tokenizer.pre_tokenizer = ByteLevel(False, use_regex=False)
    trainer = trainers.BpeTrainer(vocab_size=4000, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(texts + [letter * 64 for letter in LONG_RUNS] * 20, trainer)
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizer, decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>", "<|endoftext|>"])
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in ("<think>", "</think>", "<think>>")])
    return tokenizer


def like_qwen() -> dict:
    tokenizer = train(split_as_gpt4(r"\p{N}"), TEXTS[:1500], ByteLevel.alphabet())
    tokenizer.normalizer, tokenizer.post_processor = normalizers.NFC(), processors.ByteLevel()
    tokenizer.add_tokens([AddedToken("e\u0301e\u0301", normalized=True)])
    return json.loads(tokenizer.to_str())


def like_llama3() -> dict:
    tokenizer = train(split_as_gpt4(r"\p{N}{1,3}"), TEXTS[:1500], ByteLevel.alphabet())
    first = ("<|im_start|>", tokenizer.token_to_id("<|im_start|>"))
    template = processors.TemplateProcessing(single=f"{first[0]} $A", special_tokens=[first])
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    file = json.loads(tokenizer.to_str())
    # Without some of the merges, whole words are reached only by ignore_merges. They are in the older spelling.
    merges = [" ".join(pair) for i, pair in enumerate(file["model"]["merges"]) if i % 5]
    file["model"] |= {"ignore_merges": True, "merges": merges}
    return file


def like_smollm2() -> dict:
    ascii_texts = [text for text in TEXTS if text.isascii()]  # so that the vocabulary lacks many bytes
    return json.loads(train(Sequence([Digits(True), ByteLevel(False)]), ascii_texts, []).to_str())


@functools.cache
def like_mistral() -> dict:
    tokenizer = Tokenizer(models.BPE(byte_fallback=True, unk_token="<unk>", fuse_unk=True))
    tokenizer.pre_tokenizer = Metaspace(prepend_scheme="first", split=False)
    special = ["<unk>", "<|im_start|>", "<|im_end|>"]
    first = [*special, *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = trainers.BpeTrainer(vocab_size=2000, special_tokens=first, limit_alphabet=150, show_progress=False)
    tokenizer.train_from_iterator(TEXTS[:500], trainer)
    steps = [decoders.Replace("\u2581", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
    tokenizer.decoder = decoders.Sequence(steps)
    file = json.loads(tokenizer.to_str())
    return file | {"added_tokens": file["added_tokens"][: len(special)]}


def like_older_mistral() -> dict:
    space = {"type": "Replace", "pattern": {"String": " "}, "content": "\u2581"}
    steps = {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "\u2581"}, space]}
    return like_mistral() | {"pre_tokenizer": None, "normalizer": steps}


class Ids(Test):
    def write(self, contents: dict) -> Path:
        (self.scratch / "tokenizer.json").write_text(json.dumps(contents))
        return self.scratch / "tokenizer.json"

    def test_equal_the_reference(self) -> None:
        for make in (like_qwen, like_llama3, like_smollm2, like_mistral, like_older_mistral):
            file = str(self.write(make()))
            reference = Tokenizer.from_file(file)
            with self.subTest(make.__name__):
                for text, ours in zip(TEXTS, self.probe({"tokenizer": file, "texts": TEXTS}), strict=True):
                    self.assertEqual(ours["ids"], reference.encode(text).ids, ascii(text))

    def test_byte_fallback_decodes_back_and_follows_the_class_that_transformers_takes(self) -> None:
        require("transformers")
        from transformers import AutoTokenizer

        self.write(like_older_mistral())
        texts = [" a  b<|im_end|>c \U0001f9ec\n", "a<|im_end|> c"]
        for kind, settings in (("mistral", {}), ("llama", {"legacy": True}), ("llama", {"legacy": False})):
            (self.scratch / "config.json").write_text(json.dumps({"model_type": kind}))
            config = {
                "tokenizer_class": "LlamaTokenizer",
                "add_prefix_space": True,
                "bos_token": None,
                "eos_token": None,
            }
            (self.scratch / "tokenizer_config.json").write_text(json.dumps(config | settings))
            reference = AutoTokenizer.from_pretrained(self.scratch)
            replies = self.probe({"tokenizer": str(self.scratch), "texts": texts})
            self.assertEqual([reply["ids"] for reply in replies], [reference.encode(text) for text in texts], kind)
        self.assertEqual(replies[0]["text"], texts[0])

    def test_long_runs_take_linear_time_on_a_small_stack_and_decode_back(self) -> None:
        reference = Tokenizer.from_file(str(self.write(like_qwen())))

        def shrink_stack() -> None:
            resource.setrlimit(resource.RLIMIT_STACK, (256 << 10, 256 << 10))

        def tokenize(text: str) -> tuple[dict, float]:
            before = os.times().children_user
            reply = self.reply("tokenize", "-m", self.scratch, stdin=text, preexec_fn=shrink_stack)
            return reply, os.times().children_user - before

        for run in [*LONG_RUNS, " \n", "1", "\u0301\u0323"]:
            with self.subTest(ascii(run)):
                text = run * 131072
                reply, seconds = tokenize(text)
                self.assertTrue(reply["ids"] == reference.encode(text).ids)
                self.assertTrue(reply["text"] == reference.normalizer.normalize_str(text))
                # Quadratic time would be 256 times that of a sixteenth.
                self.assertLess(seconds, 50 * max(tokenize(run * 8192)[1], 0.02))


if __name__ == "__main__":
    unittest.main()
