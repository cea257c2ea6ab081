"""Sphinx's settings. Its source folder is the checkout, so the same links work on the site and in the repository."""

import re
from typing import Any

project = "Tegula"
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/*/*.md"]
# Sphinx would otherwise walk these, only to find nothing that it includes.
exclude_patterns = ["build", ".*"]
extensions = ["myst_parser"]
myst_heading_anchors = 3
smartquotes = False

html_theme = "furo"
html_title = "Tegula"
html_copy_source = False
html_show_copyright = False
html_use_index = False


def toctree(caption: str, pages: list[str]) -> str:
    return "\n".join(["", "```{toctree}", ":hidden:", f":caption: {caption}", *dict.fromkeys(pages), "```", ""])


def add_site_only_text(app: Any, page: str, source: list[str]) -> None:  # noqa: ANN401
    """Adds what works only on the site: the navigation, in the README's order, and a link to Doxygen's pages."""
    if page == root_doc:
        contents = source[0].partition("\n## Manual\n")[2]
        for part in ("tutorials", "guides", "reference", "internals"):
            source[0] += toctree(part.title(), re.findall(rf"\]\((docs/{part}/[\w-]+)\.md\)", contents))
        source[0] += toctree("Project", ["CONTRIBUTING", "CHANGELOG"])
    elif page == "docs/reference/api":
        source[0] += '\n<p><a href="../../api/index.html"><strong>Open the API reference</strong></a></p>\n'


def setup(app: Any) -> None:  # noqa: ANN401
    app.connect("source-read", add_site_only_text)
