"""Each folder of src includes only those above it in the architecture's table, and the library's users see none."""

import re
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGE = next(ROOT.glob("docs/**/architecture.md"))
LAYERS = re.findall(r"^\| `src/([\w/]+)` \|", PAGE.read_text(), re.MULTILINE)
USERS = ("include", "llm", "python", "examples", "cli")


def layer_of(path):
    holders = [layer for layer in LAYERS if path.startswith(layer + "/")]
    return LAYERS.index(max(holders, key=len)) if holders else None


def includes(folder):
    for path in sorted((ROOT / folder).rglob("*.[ch]pp")):
        for header in re.findall(r'^#include ["<](.*)[">]', path.read_text(), re.MULTILINE):
            if (ROOT / "src" / header).is_file():
                yield path.relative_to(ROOT / folder).as_posix(), header


class Layers(unittest.TestCase):
    maxDiff = None

    def test_the_table_has_every_source(self):
        sources = [path.relative_to(ROOT / "src").as_posix() for path in (ROOT / "src").rglob("*.[ch]pp")]
        self.assertEqual([source for source in sources if layer_of(source) is None], [])

    def test_no_folder_includes_one_below_it(self):
        pairs = list(includes("src"))
        self.assertIn(("ir/verifier.cpp", "ir/verifier.hpp"), pairs)
        self.assertEqual([(source, header) for source, header in pairs if layer_of(header) > layer_of(source)], [])

    def test_users_of_the_library_see_only_its_public_headers(self):
        self.assertEqual([(folder, *pair) for folder in USERS for pair in includes(folder)], [])


if __name__ == "__main__":
    unittest.main()
