"""Prints what Doxygen reads in place of a header."""

import re
import sys
from pathlib import Path

COMMENT = r"(?: *// .*\n)+"
DECLARATION_BY_MACRO = r"TEGULA_\w+\(.*\n"


def for_doxygen(comment: str) -> str:
    return re.sub(r"(?m)^ *//(?!/)", "///", comment)


def for_each_member(match: re.Match[str]) -> str:
    """With DISTRIBUTE_GROUP_DOC, a group's first comment goes to every member that has none."""
    return f"///@{{\n{for_doxygen(match[1])}{match[2]}///@}}\n"


def as_heading(match: re.Match[str]) -> str:
    """Doxygen merges groups that have one title, so each is named for its first function."""
    first = re.findall(r"\b(?!TEGULA_)(\w+)[(,]", re.sub(r"//.*|template .*", "", match[2]))[0]
    return f"/// \\name {first} and related functions\n{for_doxygen(match[1])}///@{{\n\n{match[2]}///@}}\n"


text = Path(sys.argv[1]).read_text()

# Users name these functions as members of tegula.
text = re.sub(r"(?m)^(namespace qualified \{\}?|\}  // namespace qualified|using namespace qualified;)\n", "", text)
text = re.sub(r"(?ms)^ +namespace qualified \{ *\\\n(.*?\} *)\\\n *\}$", r"\1", text)

# Doxygen finds no members in a base that is a partial specialisation, so that becomes the template itself.
text = re.sub(r"(?m)^template <.*, class = Axes<Rank>>\n.*\n", "", text)
text = re.sub(r"(?m)^(class \w+)<T, Rank, std::integer_sequence<int, Each\.\.\.>>", r"\1", text)
text = re.sub(r"(?m)^(template <class T, int Rank), int\.\.\. Each>$", r"\1>", text)

text = re.sub(r"(?m)^  TEGULA_NO_METHOD\(.*\n", "", text)  # they only give compile errors

# Members that take any arguments exist only to give a helpful compile error.
text = re.sub(
    r"(?m)^(?=  template <class\.\.\. Arguments>\n.*const Arguments&\.\.\.( arguments)?\) const \{$)",
    "  /// Calling this is a compile error, which says what to use instead.\n",
    text,
)

# A comment after a field or an enumerator describes it.
text = re.sub(r"(?m)^( +[^ /\n][^(\n]*[;,]) +// ", r"\1  ///< ", text)

# A header's opening comment describes the header.
text = re.sub(r"\A(?://.*\n)+", lambda match: "/// \\file\n" + for_doxygen(match[0]), text)

# A plain comment above a run of declarations describes them all. Other plain comments are for maintainers.
text = re.sub(rf"(?m)^({COMMENT})((?:{DECLARATION_BY_MACRO})+)", for_each_member, text)
text = re.sub(rf"(?m)^(?= *// (?:These|As for any)\b)({COMMENT})((?:(?!}}).+\n)+)", as_heading, text)
text = re.sub(rf"(?m)^(?=// In each\b)({COMMENT})((?:.*\n)+?)(?=}}  // namespace)", as_heading, text)

print(text, end="")
