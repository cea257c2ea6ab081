"""The manual is whole: its links, paths and excerpts are true, and it has every public name and setting."""

import re
import unittest
from collections.abc import Iterable
from pathlib import Path

from public_names import Scopes, preprocess

ROOT = Path(__file__).resolve().parents[2]
README = ROOT / "README.md"
MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [README, ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", *MANUAL]
FENCE = re.compile(r"^```(.*?)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# Tests pass these to their own child processes.
NOT_SETTINGS = {"TEGULA_LLM", "TEGULA_LLM_TEST_PROGRAMS", "TEGULA_TEST_ROLE"}


def prose(page: Path) -> str:
    return FENCE.sub("", page.read_text())


def links(text: str) -> list[tuple[str, ...]]:
    """The path and anchor of each link that stays within the project."""
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", text))
    return [target.partition("#")[::2] for target in targets if "://" not in target]


def anchors(page: Path) -> set[str]:
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def words_in_code(pages: Iterable[Path]) -> set[str]:
    return {word for page in pages for span in prose(page).split("`")[1::2] for word in re.findall(r"\w+", span)}


class Manual(unittest.TestCase):
    maxDiff = None

    def test_every_link_resolves(self) -> None:
        broken = []
        for page in PAGES:
            for path, anchor in links(prose(page)):
                target = page.parent / path if path else page
                if not target.exists() or (anchor and anchor not in anchors(target)):
                    broken.append(f"{page.relative_to(ROOT)}: {path}#{anchor}")
        self.assertEqual(broken, [])

    def test_the_readme_leads_to_every_page(self) -> None:
        listed = {ROOT / path for path, _ in links(prose(README))}
        self.assertEqual([page for page in MANUAL if page not in listed], [])

    def test_paths_in_the_tree_exist(self) -> None:
        path = re.compile(r"`((?:\.ci|bench|docs|examples|include|llm|scripts|src|tests)/[\w./-]*)")
        named = {name for page in PAGES if page.stem != "CHANGELOG" for name in path.findall(prose(page))}
        self.assertIn("src/gpu", named)
        self.assertEqual({name for name in named if not (ROOT / name).exists()}, set())

    def test_the_build_can_find_every_program(self) -> None:
        """examples/CMakeLists.txt would pass over a block with a backtick in it."""
        blocks = [block for page in PAGES for block in FENCE.findall(page.read_text())]
        self.assertEqual([code for info, code in blocks if info == "cpp" and "`" in code], [])

    def test_excerpts_are_in_their_files(self) -> None:
        """Spacing may differ, and "// ..." stands for what is left out."""
        blocks = [block for page in PAGES for block in FENCE.findall(page.read_text())]
        excerpts = [(info.split()[1], code) for info, code in blocks if info.startswith("cpp ")]
        self.assertTrue(excerpts)
        for path, code in excerpts:
            rest = "".join((ROOT / path).read_text().split())
            for part in code.split("// ..."):
                _, found, rest = rest.partition("".join(part.split()))
                self.assertTrue(found, f"{path} does not have:\n{part}")

    def test_the_reference_has_every_public_name(self) -> None:
        known = words_in_code(ROOT.glob("docs/reference/*.md"))
        public = Scopes(preprocess(ROOT / "include")).public()
        names = [name for name in public if name[0] != "nanobind" and "promise_type" not in name]
        # One from a macro, one from a base in `detail`, a field and an enumerator.
        for sample in ("erf", "Tensor::slice", "kernels::MatmulOptions::splits", "unsafe::Order::acq_rel"):
            self.assertIn(("tegula", *sample.split("::")), names)
        self.assertEqual(["::".join(name) for name in names if name[-1] not in known], [])

    def test_the_reference_has_every_setting(self) -> None:
        files = [ROOT / "CMakeLists.txt"]
        for folder in ("bench", "cmake", "llm", "python", "scripts", "src", "tests", "tools"):
            files += [path for path in (ROOT / folder).rglob("*") if path.is_file()]
        use = re.compile(r'(?:(?:environment|getenv|get)\(\s*"|environ\["|option\(|\$\{(?=\w+:-))(TEGULA_\w+)')
        read = {name for path in files for name in use.findall(path.read_text(errors="ignore"))}
        # The library also passes names to functions of its own.
        read.update(
            name for path in ROOT.glob("src/**/*.cpp") for name in re.findall(r'"(TEGULA_\w+)"', path.read_text())
        )
        self.assertLessEqual({"TEGULA_DEVICE", "TEGULA_CXX_SECONDS", "TEGULA_INSTALL"}, read)
        self.assertEqual(read - NOT_SETTINGS - words_in_code([ROOT / "docs/reference/settings.md"]), set())


if __name__ == "__main__":
    unittest.main()
