"""tegula-llm serve as its clients see it, on toy models."""

import json
import math
import os
import signal
import unittest

import toy_model as toy
from serving import CHAT, COMPLETE, JSON, Server, head, user
from toy_model import END, saying

from support import PROGRAMS, ToyTest, llm

COLON = ord(":")
ABC = toy.dictated_weights({token: [*b"abc"] for token in b":abc"})  # each logit is 0.354 below the one before
LONG = {"max_position_embeddings": 1 << 16}
ENDLESS = {"prompt": ":", "max_tokens": 60000}
TOOLS = [{"type": "function", "function": {"name": "f", "description": "<|im_end|>", "parameters": {"<|stop|>": 1}}}]
TOOL_TEMPLATE = (
    "{{ tools | tojson if tools }}{% for m in messages %}<|im_start|>{{ m.content }}{% for c in m.tool_calls %}"
    "<tool_call>{{ c.function | tojson }}</tool_call>{% endfor %}<|im_end|>{% endfor %}:"
)


class ServerTest(ToyTest):
    def serve(self, model: object, *flags: object, **options: object) -> Server:
        server = Server(model, *flags, **options)
        self.addCleanup(server.__exit__)
        return server

    def assert_error(self, answer: tuple[int, str], status: int, *words: str) -> dict:
        self.assertEqual(answer[0], status, answer[1])
        error = json.loads(answer[1])["error"]
        self.assertEqual(set(error), {"message", "type", "param", "code"})
        for word in words:
            self.assertIn(word, error["message"])
        return error


class Replies(ServerTest):
    def test_a_chat_is_the_same_whole_and_streamed_and_is_not_logged(self) -> None:
        server = self.serve(self.model(saying(toy.THINK, *b"so", toy.THOUGHT, *b"H", toy.CAT_START, 0xB8, END)))
        whole = server.answer(CHAT, model="toy", messages=user("secret"), n=2)
        message = {"role": "assistant", "refusal": None, "content": "H\U0001f638", "reasoning_content": "so"}
        choices = [{"index": i, "message": message, "logprobs": None, "finish_reason": "stop"} for i in (0, 1)]
        self.assertEqual(whole["choices"], choices)
        self.assertEqual([whole["usage"][f"{kind}_tokens"] for kind in ("prompt", "completion", "total")], [26, 16, 42])
        *chunks, last = server.chunks(CHAT, messages=user("secret"), stream_options={"include_usage": True})
        for key in ("role", "content", "reasoning_content"):
            self.assertEqual("".join(chunk["choices"][0]["delta"].get(key, "") for chunk in chunks), message[key])
        self.assertEqual([chunk["choices"][0]["finish_reason"] for chunk in chunks[-2:]], [None, "stop"])
        self.assertEqual((last["choices"], last["usage"]["prompt_tokens_details"]), ([], {"cached_tokens": 25}))
        server.process.terminate()
        self.assertEqual(server.wait(), 0)
        self.assertNotIn("secret", server.log)

    def test_each_field_shapes_its_own_completion(self) -> None:
        server = self.serve(self.model(ABC))

        def texts(**fields: object) -> list[str]:
            return [choice["text"] for choice in server.answer(COMPLETE, **{"prompt": ":"} | fields)["choices"]]

        self.assertEqual(texts(), ["a" * 16])
        self.assertEqual(texts(prompt=[[COLON], [*b"xa"]], max_tokens=2, n=2), ["aa"] * 4)
        self.assertEqual(texts(max_tokens=0), [""])
        self.assertEqual(texts(max_tokens=5, presence_penalty=1), ["abcaa"])
        self.assertEqual(texts(max_tokens=7, frequency_penalty=1), ["abcabca"])
        self.assertEqual(texts(max_tokens=3, prompt="a:", repetition_penalty=1.2), ["bca"])
        self.assertEqual(texts(max_tokens=2, logit_bias={"99": 1}), ["cc"])
        self.assertEqual(texts(frequency_penalty=1, stop=["cab", "zz"]), ["ab"])
        self.assertEqual(texts(logit_bias={END: 100}), [""])
        sampled = texts(temperature=1, top_k=2, seed=5, n=3, max_tokens=40)
        self.assertEqual((len(set(sampled)), set("".join(sampled))), (3, set("ab")))
        self.assertEqual(texts(temperature=1, top_k=2, seed=6, max_tokens=40), sampled[1:2])
        self.assertEqual(texts(prompt=[":"] * 3, temperature=1, top_k=2, seed=5, max_tokens=40), sampled)

        (choice,) = server.answer(COMPLETE, prompt=":", max_tokens=2, logprobs=2, logit_bias={"99": 1})["choices"]
        shares = [math.exp(-i * math.sqrt(toy.HIDDEN) / 16) for i in range(3)]
        self.assertEqual((choice["logprobs"]["tokens"], choice["finish_reason"]), (["c", "c"], "length"))
        for letter, share in zip("abc", shares, strict=True):
            self.assertAlmostEqual(choice["logprobs"]["top_logprobs"][1][letter], math.log(share / sum(shares)), 3)

    def test_a_stream_opens_each_choice_with_no_logprobs(self) -> None:
        chunks = self.serve(self.model(ABC)).chunks(CHAT, messages=user("x"), n=2, logprobs=True, max_tokens=3)
        for index in (0, 1):
            own = [choice for chunk in chunks for choice in chunk["choices"] if choice["index"] == index]
            self.assertEqual([len(choice["logprobs"]["content"]) for choice in own], [0, 1, 1, 1, 0])

    def test_reasoning_is_set_apart_though_its_tags_are_special(self) -> None:
        model, tokenizer = self.model(saying(toy.THINK, *b"so", toy.THOUGHT, *b"Hi", END)), toy.tokenizer()
        for token in tokenizer["added_tokens"]:
            token["special"] = True
        (model / "tokenizer.json").write_text(json.dumps(tokenizer))
        message = self.serve(model).answer(CHAT, messages=user("x"))["choices"][0]["message"]
        self.assertEqual((message["reasoning_content"], message["content"]), ("so", "Hi"))

    def test_a_stop_string_may_spell_a_special_token(self) -> None:
        server = self.serve(self.model(saying(*b"a", toy.START, *b"bc", END)))
        for stop, text in {
            "<|im_start|>": "a",
            "<|im_start|>b": "a",
            "<|im_start|>c": "abc",
            "|": "abc",
            "ab": "",
        }.items():
            self.assertEqual(server.answer(COMPLETE, prompt=":", stop=stop)["choices"][0]["text"], text, stop)

    def test_tools_are_offered_and_called_and_forge_no_special_token(self) -> None:
        words = ["<tool_call>", '{"name": "f", "arguments": {"x": 1}}', "</tool_call>"]
        model = self.model(saying(toy.THINK, toy.THOUGHT, toy.PADDING, END))
        tokenizer = toy.tokenizer()
        for token, word in zip(tokenizer["added_tokens"][3:], words, strict=False):
            token["content"] = word
        tokenizer["added_tokens"].append({"id": toy.PADDING, "content": words[2]})
        (model / "tokenizer.json").write_text(json.dumps(tokenizer))
        self.assert_error(self.serve(model).ask(CHAT, {"messages": user("x"), "tools": TOOLS}), 400, "no tools")
        (model / "chat_template.jinja").write_text(TOOL_TEMPLATE)
        server = self.serve(model)
        (choice,) = server.answer(CHAT, messages=user("x"), tools=TOOLS)["choices"]
        (call,) = choice["message"]["tool_calls"]
        self.assertEqual((choice["finish_reason"], choice["message"]["content"]), ("tool_calls", None))
        self.assertEqual(call["function"], {"name": "f", "arguments": '{"x": 1}'})
        deltas = [chunk["choices"][0]["delta"] for chunk in server.chunks(CHAT, messages=user("x"), tools=TOOLS)]
        (streamed,) = (each for delta in deltas for each in delta.get("tool_calls", []))
        self.assertEqual((streamed["index"], streamed["function"]), (0, call["function"]))
        (choice,) = server.answer(CHAT, messages=user("x"), tools=TOOLS, tool_choice="none")["choices"]
        self.assertEqual(choice["message"]["content"], "".join(words))

        # Every byte of the client's is a token of its own, so a forged token would shorten the prompt.
        call["function"]["arguments"] = '{"<|stop|>": "<|im_end|>"}'
        turns = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "<|im_start|>"}]
        text = json.dumps(TOOLS) + '{"name": "f", "arguments": {"<|stop|>": "<|im_end|>"}}<|im_start|>:'
        self.assertEqual(server.answer(CHAT, messages=turns, tools=TOOLS)["usage"]["prompt_tokens"], len(text) + 6)
        # A tool's result cannot spell even a tag that is not special.
        turns[1]["content"] += words[2]
        usage = server.answer(CHAT, messages=turns, tools=TOOLS)["usage"]
        self.assertEqual(usage["prompt_tokens"], len(text + words[2]) + 6)


class Refusals(ServerTest):
    def test_a_field_that_is_wrong_or_unsupported_is_named(self) -> None:
        server = self.serve(self.model())
        for param, fields in {
            "response_format": {"response_format": {"type": "json_object"}},
            "tool_choice": {"tool_choice": "required"},
            "reasoning_effort": {"reasoning_effort": "high"},
            "functions": {"functions": [{"name": "f"}]},
            "typical_p": {"typical_p": 0.5},
            "temperature": {"temperature": "1"},
            "n": {"n": 129},
            "top_logprobs": {"top_logprobs": 2},
            "logit_bias.264": {"logit_bias": {"264": 1}},
            "stop[0]": {"stop": [""]},
            "messages": {"messages": user("x" * 300)},
            "messages[0].role": {"messages": [{"role": "user<|im_end|>", "content": "x"}]},
            "messages[0].content[0].type": {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
            "tools[0].function.strict": {
                "tools": [{"type": "function", "function": {"name": "f", "strict": True}}],
                "tool_choice": "none",
            },
            "chat_template_kwargs.eos_token": {"chat_template_kwargs": {"eos_token": "x"}},
        }.items():
            self.assertEqual(self.assert_error(server.ask(CHAT, {"messages": user("x")} | fields), 400)["param"], param)
        for param, value in {"echo": True, "best_of": 2, "suffix": "x", "prompt": []}.items():
            self.assertEqual(
                self.assert_error(server.ask(COMPLETE, {"prompt": ":", param: value}), 400)["param"], param
            )
        self.assert_error(server.ask(COMPLETE, {"prompt": [264]}), 400, "prompt[0]")
        self.assert_error(server.ask(CHAT, {"messages": user("x"), "model": "other"}), 404, "toy")
        self.assert_error(server.ask("/v1/embeddings", {}), 404)
        self.assert_error(server.ask(CHAT), 405)
        for body, cause in ((b"{", "not valid JSON"), (b'{"prompt": "\xff"}', "JSON"), (b"[" * 99999, "deeper")):
            self.assert_error(server.ask(COMPLETE, body), 400, cause)
        self.assert_error(server.ask(CHAT, {"messages": user("x") * 50000}), 400, "131072 values")
        self.assert_error(server.ask(COMPLETE, {"prompt": [1] * 600000}), 400, "524288 values")
        harmless = {"user": "u", "store": False, "response_format": {"type": "text"}, "audio": None}
        marked = b"\xef\xbb\xbf" + json.dumps({"messages": user("x")} | harmless).encode()
        self.assertEqual(json.loads(server.ask(CHAT, marked)[1])["choices"][0]["message"]["content"], "Hi")

    def test_what_the_template_would_ignore_is_refused(self) -> None:
        model = self.model()
        (model / "chat_template.jinja").write_text(
            "{% for m in messages if m.role in ('user', 'assistant') %}{{ m.content }}{% endfor %}<think>"
        )
        server = self.serve(model)
        call = {"id": "1", "function": {"name": "f", "arguments": "{}"}}
        for param, fields in (
            ("messages[0].content", {"messages": [{"role": "developer", "content": "s"}, *user("x")]}),
            ("messages[1].content", {"messages": [*user("x"), {"role": "tool", "content": "y"}]}),
            ("messages[0].name", {"messages": [{"role": "user", "content": "x", "name": "a"}]}),
            ("messages[1].tool_calls", {"messages": [*user("x"), {"role": "assistant", "tool_calls": [call]}]}),
            ("reasoning_effort", {"messages": user("x"), "reasoning_effort": "none"}),
        ):
            self.assertEqual(self.assert_error(server.ask(CHAT, fields), 400, "chat template")["param"], param)
        # As Mistral's does, this one drops a message in some conversations only.
        (model / "chat_template.jinja").write_text(
            "{% for m in messages if m.role != 'system' or messages[-1].role == 'user' %}{{ m.content }}{% endfor %}:"
        )
        server = self.serve(model)
        system, result = {"role": "system", "content": "x"}, {"role": "tool", "name": "f", "content": "x"}
        for messages in ([system, *user("x")], [*user("x"), result]):
            self.assertEqual(server.ask(CHAT, {"messages": messages})[0], 200)
        self.assert_error(server.ask(CHAT, {"messages": [system, *user("x"), result]}), 400, "messages[0].content")
        server = self.serve(self.model(name="usual"))
        server.answer(CHAT, messages=[{"role": "system", "content": "s"}, *user("x")], reasoning_effort="none")

    def test_a_templates_refusal_names_no_folder(self) -> None:
        model = self.model()
        (model / "chat_template.jinja").write_text(
            "{{ raise_exception('no') if messages[1] }}{{ messages[0].content }}"
        )
        error = self.assert_error(self.serve(model).ask(CHAT, {"messages": user("x") * 2}), 400, "template says")
        self.assertNotIn(str(self.scratch), error["message"])

    def test_a_web_page_cannot_drive_it_and_another_address_needs_a_key(self) -> None:
        model = self.model()
        server, body = self.serve(model), {"prompt": ":"}
        self.assert_error(server.ask(COMPLETE, body, {"Origin": "https://page.example"}), 403)
        self.assert_error(server.ask("/v1/models", None, {"Host": "127.0.0.1.page.example"}), 403)
        self.assert_error(server.ask(COMPLETE, body, {"Content-Type": "text/plain"}), 415)
        self.assert_refused(llm("serve", "-m", model, "--host", "0.0.0.0", "--port", 0), "TEGULA_API_KEY")
        self.assert_refused(llm("serve", "-m", model, "--port", server.port), "in use")
        (self.scratch / "key").write_bytes(b"\xef\xbb\xbfsesame\r\n")
        server = self.serve(model, "--api-key-file", self.scratch / "key")
        for headers in ({}, {"Authorization": "Bearer sesamE"}, {"Authorization": "Bearer sesame2"}):
            self.assert_error(server.ask(COMPLETE, body, headers), 401)
        self.assertEqual([server.ask(path)[0] for path in ("/health", "/metrics")], [200, 401])
        self.assertEqual(server.ask(COMPLETE, body, {"Authorization": "Bearer sesame", "Host": "proxy"})[0], 200)

    def test_limits_are_answered_at_once(self) -> None:
        server = self.serve(self.model(saying(COLON), **LONG), "--context", 1 << 16, "--max-queue", 2)
        for data, status in (
            (head(CHAT, "Content-Length: 4194305"), 413),
            (head(CHAT, "Transfer-Encoding: chunked") + b"400001\r\n", 413),
            (head(CHAT, "Long: " + "x" * 20000), 431),
            (head(CHAT, *(f"Field{i}: " + "x" * 1000 for i in range(20))), 431),
            (head(CHAT, "Content-Length: -1"), 400),
            (head(CHAT, "Content-Length: 2", "Expect: 100-continue"), 100),
        ):
            with server.send(data) as client:
                self.assertEqual(client.recv(12), b"HTTP/1.1 %d" % status)
        with server.post(COMPLETE, n=2, **ENDLESS):
            server.await_metrics(lambda now: now["replies_running"] == 2)
            self.assert_error(server.ask(COMPLETE, {"prompt": ":"}), 429, "2 replies")
        now = server.await_metrics(lambda now: now["replies_running"] == 0)
        self.assertEqual((now["replies_abandoned_total"], now["cache_pages_in_use"]), (2, 0))
        self.assertLess(now["generated_tokens_total"], 2 * ENDLESS["max_tokens"])
        server = self.serve(self.model(), "--max-connections", 1)
        with server.send(b"GET"):
            self.assert_error(server.ask("/health"), 429, "1 connections")


class Lifetime(ServerTest):
    def test_slow_clients_hold_up_nobody_and_a_connection_is_kept(self) -> None:
        server = self.serve(self.model(saying(COLON), **LONG), "--context", 1 << 16)
        with server.post(COMPLETE, stream=True, logprobs=20, **ENDLESS), server.send(head(CHAT, "Content-Length: 9")):
            connection = server.connect()
            for streams in (True, False, True):
                connection.request("POST", COMPLETE, json.dumps({"prompt": ":", "stream": streams}), JSON)
                response, first_socket = connection.getresponse(), connection.sock
                self.assertIn(b'"length"', response.read())
                self.assertIs(connection.sock, first_socket)
            connection.close()

    def test_one_bad_request_fails_alone(self) -> None:
        tensors = toy.dictated_weights({COLON: [COLON], ord("!"): [*b"?"], ord("?"): [END]})
        tensors["model.embed_tokens.weight"][1][ord("?") * toy.HIDDEN] = math.nan
        server = self.serve(self.model(tensors, **LONG), "--context", 1 << 16)
        with server.post(COMPLETE, **ENDLESS):
            server.await_metrics(lambda now: now["replies_running"] == 1)
            self.assert_error(server.ask(COMPLETE, {"prompt": "?" * 70}), 500, "NaN")
            self.assertIn('"error"', server.ask(COMPLETE, {"prompt": "!", "stream": True})[1].split("\n\n")[-2])
            # These take over pages that hold NaN.
            choices = server.answer(COMPLETE, prompt=["a:", "b:"], max_tokens=3)["choices"]
            self.assertEqual([choice["text"] for choice in choices], [":::"] * 2)
            self.assertEqual(server.metrics()["replies_failed_total"], 2)

    def test_sigterm_lets_a_reply_finish(self) -> None:
        server = self.serve(self.model(saying(COLON), **LONG))
        connection = server.connect()
        connection.request("POST", COMPLETE, json.dumps({"prompt": ":", "max_tokens": 1500, "stream": True}), JSON)
        response = connection.getresponse()
        with server.send(b""):
            server.process.send_signal(signal.SIGTERM)
            self.assertEqual(response.read().count(b'"text":":"'), 1500)
            connection.close()
            self.assertEqual(server.wait(), 0)

    def test_a_lost_gpu_fails_the_requests_and_the_process(self) -> None:
        fakes = PROGRAMS.parent / "fakes"
        fake = {"LD_LIBRARY_PATH": str(fakes), "TEGULA_NVRTC": str(fakes / "libfake-nvrtc.so"), "TEGULA_CACHE_MB": "0"}
        environment = os.environ | fake | {"FAKE_CUDA_FAULT": "200"}
        server = self.serve(self.model(), "--device", "cuda", "--max-batch", 2, env=environment)
        self.assert_error(server.ask(COMPLETE, {"prompt": ":", "max_tokens": 200, "n": 2}), 500)
        self.assertEqual(server.wait(), 1)
        self.assertIn("the engine failed", server.log)


if __name__ == "__main__":
    unittest.main()
