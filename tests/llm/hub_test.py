"""Finding and downloading models by name."""

import email.utils
import fcntl
import json
import os
import pty
import shutil
import subprocess
import time
import unittest

from mock_hub import COMMIT, NAME, HubTest, digest

from support import BINARY, llm


class Downloads(HubTest):
    def run_model(self, name: str = NAME, **variables: str) -> subprocess.CompletedProcess:
        return llm("run", "-m", name, "-p", "x", env=self.environment | variables)

    def assert_runs(self, **variables: str) -> None:
        self.assertEqual(self.output(self.run_model(**variables)), "Hi\n")

    def test_fills_the_standard_cache_and_then_needs_no_network(self) -> None:
        self.assert_refused(self.run_model(HF_HUB_OFFLINE="1"), NAME, "HF_HUB_OFFLINE")
        self.assertEqual(self.requests, [])
        self.assert_runs()
        self.assertEqual((self.repository / "refs" / "main").read_text(), COMMIT)
        for name, data in self.files.items():
            link = self.repository / "snapshots" / COMMIT / name
            self.assertEqual((os.readlink(link), link.read_bytes()), (f"../../blobs/{digest(name, data)}", data))
        self.requests.clear()
        self.assert_runs()
        self.assertEqual(self.requests, [])

    def test_a_name_may_have_a_revision(self) -> None:
        self.assertEqual(self.output(self.run_model(f"{NAME}@v1")), "Hi\n")
        self.assertEqual([ref.name for ref in (self.repository / "refs").iterdir()], ["v1"])
        for revision in ("v1", COMMIT):
            self.assertEqual(self.output(self.run_model(f"{NAME}@{revision}", HF_HUB_OFFLINE="1")), "Hi\n")
        self.assert_refused(self.run_model(f"{NAME}@v2"), "no such model or revision")
        self.assert_refused(self.run_model(f"{NAME}@../v1"), "not a revision")

    def test_the_cache_is_where_huggingface_hub_would_look(self) -> None:
        home = {"HOME": str(self.scratch), "PLACE": str(self.scratch)}
        for folder, variables in {
            "a": {"HF_HUB_CACHE": "~/a", "HUGGINGFACE_HUB_CACHE": "~/unused"},
            "b": {"HUGGINGFACE_HUB_CACHE": "$PLACE/b"},
            "c$UNSET/hub": {"HF_HOME": "${PLACE}/c$UNSET"},
        }.items():
            self.output(llm("tokenize", "-m", NAME, "-p", "a", env=self.environment | home | variables))
            self.assertTrue((self.scratch / folder / self.repository.name).exists(), folder)
        self.assertFalse(self.cache.exists() or (self.scratch / "unused").exists())

    def test_either_variable_forbids_downloading(self) -> None:
        self.assert_refused(self.run_model(TRANSFORMERS_OFFLINE="1"), "TRANSFORMERS_OFFLINE is set")
        self.assertEqual(self.requests, [])
        self.assert_runs(TRANSFORMERS_OFFLINE="1", HF_HUB_OFFLINE="0")

    def fill_cache(self, *lacking: str, commit: str = COMMIT) -> None:
        """As another program might, which says nothing of the files that it left out."""
        shutil.rmtree(self.repository, ignore_errors=True)
        (self.repository / "snapshots" / commit).mkdir(parents=True)
        (self.repository / "refs").mkdir()
        (self.repository / "refs" / "main").write_text(commit)
        for name in self.files.keys() - lacking:
            (self.repository / "snapshots" / commit / name).write_bytes(self.files[name])

    def test_what_another_program_left_out_is_fetched_or_offline_named(self) -> None:
        self.files["chat_template.jinja"] = json.loads(self.files["tokenizer_config.json"])["chat_template"].encode()
        self.files["tokenizer_config.json"] = b"{}"
        for name in self.files:
            with self.subTest(name):
                self.fill_cache(name)
                result = self.run_model(HF_HUB_OFFLINE="1")
                self.assert_refused(result, "HF_HUB_OFFLINE")
                self.assertRegex(result.stderr, f"lacks [^:]*\\b{name}")
                self.requests.clear()
                self.assert_runs()
                self.assertEqual({request["name"] for request in self.requests if request["method"] == "GET"}, {name})
                result = self.run_model(HF_HUB_OFFLINE="1")
                self.assertEqual((self.output(result), result.stderr), ("Hi\n", ""))

    def test_a_cached_commit_that_the_hub_has_lost_says_nothing_of_its_files(self) -> None:
        self.fill_cache("generation_config.json", commit="1" * 40)
        self.assert_runs()
        self.assertTrue((self.repository / "snapshots" / COMMIT / "generation_config.json").exists())

    def test_a_list_of_the_repositorys_files_settles_what_it_lacks(self) -> None:
        del self.files["generation_config.json"]
        self.fill_cache()
        self.assert_refused(self.run_model(HF_HUB_OFFLINE="1"), "generation_config.json", f"--model {self.repository}")
        (self.repository / "trees").mkdir()
        tree = {"format_version": 1, "files": {name: {} for name in self.files}}
        (self.repository / "trees" / f"{COMMIT}.json").write_text(json.dumps(tree))
        self.assert_runs()
        self.assertEqual(self.requests, [])

    def test_waits_as_long_as_a_429_asks(self) -> None:
        self.throttles, self.faults = [{"Retry-After": 1}], [{"Retry-After": 0}] * 5
        result = self.run_model()
        self.assertEqual((self.output(result), len(self.downloads())), ("Hi\n", 6))
        self.assertIn("trying again in 1 s", result.stderr)
        self.assertGreaterEqual(self.requests[1]["time"] - self.requests[0]["time"], 1)

    def test_refuses_at_once_to_wait_too_long_or_too_often(self) -> None:
        for throttles, seconds in (
            ([{"Retry-After": 3600}], "3600"),
            ([{"Retry-After": email.utils.formatdate(time.time() + 3690, usegmt=True)}], "36.."),
            ([{"RateLimit": '"resolvers";r=0;t=900', "Retry-After": 0}], "900"),
            ([{"RateLimit": '"resolvers";r=7;t=900', "Retry-After": 0}] * 6, "0"),
        ):
            self.throttles = throttles
            result = self.run_model()
            self.assert_refused(result, "429", "HF_TOKEN")
            self.assertRegex(result.stderr, f"try again in {seconds} s")
            self.assertEqual(self.throttles, [])

    def test_tokenize_fetches_no_weights_and_run_then_fetches_every_shard(self) -> None:
        self.publish(is_sharded=True)
        self.assertEqual(self.output(llm("tokenize", "-m", NAME, "-p", "a", env=self.environment)), "97\n")
        self.assertFalse(any("safetensors" in request["name"] for request in self.requests))
        self.assert_runs()

    def test_an_unsupported_model_is_refused_before_its_weights_are_fetched(self) -> None:
        self.publish(model_type="gpt2")
        self.assert_refused(self.run_model(), "gpt2")
        self.assertEqual(self.downloads(), [])

    def test_resumes_within_a_run_and_in_the_next(self) -> None:
        self.faults = ["breaks off", 503, "breaks off", 403]
        self.assert_refused(self.run_model(), "model.safetensors", "403")
        self.assert_runs()
        ranges = [request.get("Range") for request in self.downloads()]
        self.assertEqual(ranges, [None, "bytes=1000-", "bytes=1000-", "bytes=2000-", "bytes=2000-"])

    def test_starts_again_if_the_server_ignores_ranges(self) -> None:
        self.faults = ["breaks off", "ignores ranges"]
        self.assert_runs()
        self.assertEqual([request.get("Range") for request in self.downloads()], [None, "bytes=1000-"])

    def test_starts_again_if_an_earlier_part_is_damaged(self) -> None:
        blob = self.repository / "blobs" / digest("model.safetensors", self.files["model.safetensors"])
        blob.parent.mkdir(parents=True)
        blob.with_suffix(".incomplete").write_text("damaged")
        self.assert_runs()
        self.assertEqual([request.get("Range") for request in self.downloads()], ["bytes=7-", None])

    def test_wrong_bytes_never_enter_the_cache(self) -> None:
        for fault, cause in (("flips a byte", "checksum"), ("sends too much", "longer than announced")):
            self.faults = [fault]
            self.assert_refused(self.run_model(), "model.safetensors", cause)
            self.assertFalse((self.repository / "snapshots" / COMMIT / "model.safetensors").exists())
        self.assert_runs()

    def test_the_token_goes_to_the_hub_and_not_where_it_redirects(self) -> None:
        self.token = "hf_test"
        self.assert_refused(self.run_model(), "401", "HF_TOKEN")
        self.assert_runs(HF_TOKEN="hf_test")
        self.assertEqual([request.get("Authorization") for request in self.downloads()], [None])

    def test_the_token_of_a_login_is_used(self) -> None:
        self.token = "hf_test"
        self.cache.mkdir(parents=True)
        (self.cache.parent / "token").write_text("hf_test\n")
        (self.scratch / "token").write_text("hf_test\r\n", encoding="utf-8-sig")
        self.assert_refused(self.run_model(HF_HUB_DISABLE_IMPLICIT_TOKEN="1"), "401")
        self.assert_runs()
        (self.cache.parent / "token").write_text("hf_stale")
        for variables in ({"HF_TOKEN_PATH": str(self.scratch / "token")}, {"HUGGING_FACE_HUB_TOKEN": "hf_test"}):
            shutil.rmtree(self.repository)
            self.assert_runs(**variables)

    def test_waits_for_a_file_that_another_process_is_downloading(self) -> None:
        name = digest("model.safetensors", self.files["model.safetensors"])
        lock = self.cache / ".locks" / self.repository.name / f"{name}.lock"
        lock.parent.mkdir(parents=True)
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with lock.open("w") as held:
            fcntl.flock(held, fcntl.LOCK_EX)
            process = subprocess.Popen([BINARY, "run", "-m", NAME, "-p", "x"], env=self.environment, **streams)
            self.assertTrue(any(b"waiting for another process" in line for line in process.stderr))
            (self.repository / "blobs" / name).write_bytes(self.files["model.safetensors"])
        self.assertEqual((process.communicate()[0], self.downloads()), (b"Hi\n", []))

    def test_a_terminal_gets_a_progress_bar(self) -> None:
        screen, terminal = pty.openpty()
        subprocess.run(
            [BINARY, "tokenize", "-m", NAME, "-p", ""],
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stderr=terminal,
            stdout=terminal,
            check=True,
        )
        self.assertIn(b"[####################] 100%", os.read(screen, 4096))
        os.close(screen), os.close(terminal)

    def test_bad_names_and_answers_are_refused(self) -> None:
        for name in ("no-folder", "a/../b", "a/b/c", "a/b?c"):
            self.assert_refused(self.run_model(name), "neither a folder nor")
        self.assertEqual(self.requests, [])
        self.assert_refused(self.run_model("owner/absent"), "owner/absent", "no such model")
        for headers, cause in (
            ({"X-Repo-Commit": "../" * 13 + "a"}, "lacks a commit"),
            ({"X-Linked-Etag": "../a"}, "lacks a commit"),
            ({"Location": "config.json"}, "redirects"),
            ({"Location": (self.scratch / "a").as_uri()}, "not https"),
        ):
            self.extra_headers = headers
            self.assert_refused(self.run_model(), "config.json", cause)
        self.hub.shutdown(), self.hub.server_close()
        self.assert_refused(self.run_model(), self.environment["HF_ENDPOINT"], "connect")


if __name__ == "__main__":
    unittest.main()
