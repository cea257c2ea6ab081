"""tegula-llm and huggingface_hub each use what the other has downloaded."""

import unittest
from pathlib import Path

from mock_hub import NAME, HubTest, url_of

from support import llm, require

require("huggingface_hub")
from huggingface_hub import _CACHED_NO_EXIST, hf_hub_download, scan_cache_dir, try_to_load_from_cache  # noqa: E402
from huggingface_hub.errors import EntryNotFoundError  # noqa: E402


class SharedCache(HubTest):
    def download(self, name: str, **options: object) -> Path:
        return Path(
            hf_hub_download(NAME, name, cache_dir=self.cache, endpoint=url_of(self.hub), token=False, **options)
        )

    def test_it_reads_our_cache(self) -> None:
        self.output(llm("run", "-m", NAME, "-p", "x", env=self.environment))
        for name, data in self.files.items():
            self.assertEqual(self.download(name, local_files_only=True).read_bytes(), data)
        self.download("model.safetensors")
        self.assertEqual(len(self.downloads()), 1)
        self.assertIs(try_to_load_from_cache(NAME, "chat_template.jinja", self.cache), _CACHED_NO_EXIST)
        report = scan_cache_dir(self.cache)
        self.assertEqual(([repo.nb_files for repo in report.repos], report.warnings), ([len(self.files)], []))

    def test_we_read_its_cache(self) -> None:
        for name in self.files:
            self.download(name)
        offline = self.environment | {"HF_HUB_OFFLINE": "1"}
        self.assertEqual(self.output(llm("run", "-m", NAME, "-p", "x", env=offline)), "Hi\n")
        self.assertIn("chat_template.jinja", llm("run", "-m", NAME, "-p", "x", env=offline).stderr)
        for name in ("chat_template.jinja", "special_tokens_map.json", "added_tokens.json"):
            self.assertRaises(EntryNotFoundError, self.download, name)
        self.assertEqual(llm("run", "-m", NAME, "-p", "x", env=offline).stderr, "")


if __name__ == "__main__":
    unittest.main()
