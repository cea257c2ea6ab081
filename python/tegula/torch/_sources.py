"""Compiles a user's C++, so that messages name the lines where the user wrote it."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import tegula._native as native


class Compiled(NamedTuple):
    # Takes each parameter's name, its argument, and for a backward pass its gradient or None.
    run: Callable[[list[str], list[Any], list[Any]], None]
    # The kind of each, and a tensor's element type.
    parameters: list[tuple[str, str]]


def _place_of(text: str, script: Path) -> tuple[Path, int] | None:
    """Where a string stands in a script, unless escapes or formatting have changed it."""
    try:
        before, found, _ = script.read_text("utf-8").partition(text)
    except (OSError, UnicodeError):
        return None
    return (script, before.count("\n") + 1) if found else None


def compile_function(name: str, source: str | os.PathLike[str], function: str, script: Path) -> Compiled:
    """`script` is the caller's file, which a notebook does not have."""
    if isinstance(source, str):
        if ";" not in source and "#" not in source:
            raise ValueError(f"{name}: the source is {source!r}, which is not C++; for a file, pass a pathlib.Path")
        text, folder = source.encode(), script.parent if script.is_file() else Path.cwd()
        file, line = _place_of(source, script) or (Path(f"<{name}>"), 1)
    else:
        file, line = Path(source).absolute(), 1
        text, folder = file.read_bytes().removeprefix(b"\xef\xbb\xbf"), file.parent
    package = Path(native.__file__).parent
    library = next(package.glob("lib/libtegula.so*"), None)
    if library is None:
        raise FileNotFoundError(f"{name}: {package} lacks Tegula's shared library; install the package with pip")
    file_name, *paths = (os.fsencode(each) for each in (file, folder.absolute(), package / "include", library))
    entry, parameters = native._compile_function(text, file_name, line, paths[0], function, *paths[1:])
    return Compiled(partial(native._run_function, entry, name), parameters)
