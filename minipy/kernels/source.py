"""A user's source as one text, and the way back from a compiler's message to the user's files.

Local includes are pasted in, so the text alone decides what is built. Files go by a number in it: a path
never reaches a compiler, and a project that moves keeps its builds.
"""

import linecache
import os
import re
from typing import NamedTuple

_COMMENT_OR_LITERAL = re.compile(r"""//(?:\\\n|[^\n])*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'""", re.DOTALL)
_DIRECTIVE = re.compile(r"\s*#\s*(?:include|pragma)")
_LOCAL_INCLUDE = re.compile(r'\s*#\s*include\s*"([^"]+)"')
_PROVIDED_INCLUDE = re.compile(r"\s*#\s*include\s*<(?:cmath|math\.h|cstdint|stdint\.h)>")  # NVRTC has no headers
_ONCE = re.compile(r"\s*#\s*pragma\s+once\b")
_MARK = re.compile(r'^#line (\d+) "minipy-file-(\d+)"$', re.MULTILINE)
_MENTION = re.compile(r"minipy-file-(\d+)(?:[:(](\d+)\)?)?")


def code_only(text: str) -> str:
    """Return `text` with spaces in place of its comments and literals, so that positions stay as they are."""
    return _COMMENT_OR_LITERAL.sub(lambda found: re.sub(r"[^\n]", " ", found[0]), text)


class File(NamedTuple):
    """C++ text, and the path of the file that it is; or, if `inline`, of the Python file that gave it."""

    path: str
    text: str
    inline: bool = False

    def place(self, line: int) -> str:
        """Return `path:line` for a line of the text."""
        if not self.inline:
            return f"{self.path}:{line}"
        before, found, _ = "".join(linecache.getlines(self.path)).partition(self.text)
        line += before.count("\n") if found else 0
        return f"{self.path if found else '<source>'}:{line}"


class Source(NamedTuple):
    """What a compiler is given, and the files that it came from."""

    text: str
    files: tuple[File, ...]

    def place(self, position: int) -> str:
        """Return `path:line` for a position in the text."""
        *_, mark = _MARK.finditer(self.text, 0, position)
        return self.files[int(mark[2])].place(int(mark[1]) + self.text.count("\n", mark.end() + 1, position))

    def translate(self, log: str) -> str:
        """Return a compiler's message with the user's paths, and with the line of each error quoted."""

        def name(found: re.Match[str]) -> str:
            file = self.files[int(found[1])]
            return file.place(int(found[2])) if found[2] else file.place(1).rpartition(":")[0]

        lines = []
        for line in log.splitlines():
            lines.append(_MENTION.sub(name, line))
            if (found := _MENTION.match(line)) and found[2] and "error" in line:
                number = int(found[2])
                quoted = self.files[int(found[1])].text.split("\n")[number - 1 : number]
                lines += [f"    {text.strip()}" for text in quoted if text.strip() not in log]
        return "\n".join(lines)


def _file(path: str) -> File:
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        return File(path, file.read())


def read(source_or_path: "str | os.PathLike[str]", caller: str) -> Source:
    """Return a source, given as text by the Python file `caller` or as a path."""
    if not isinstance(source_or_path, (str, os.PathLike)):
        raise TypeError(f"build takes C++ source or the path of a file, not {type(source_or_path).__name__}.")
    given = os.fspath(source_or_path)
    is_text = isinstance(source_or_path, str) and re.search(r"[\n;{#]", given) and not os.path.isfile(given)
    files = [File(caller, given, inline=True) if is_text else _file(os.path.abspath(given))]
    closed: set[str] = set()  # files that are being pasted, or that say `#pragma once`
    lines: list[str] = []

    def paste(file: File) -> None:
        mark, real = f'"minipy-file-{files.index(file)}"', "" if file.inline else os.path.realpath(file.path)
        once = False
        closed.add(real)
        lines.append(f"#line 1 {mark}")
        for number, (line, code) in enumerate(
            zip(file.text.split("\n"), code_only(file.text).split("\n"), strict=True)
        ):
            directive = line if _DIRECTIVE.match(code) else ""
            include = _LOCAL_INCLUDE.match(directive)
            path = os.path.abspath(os.path.join(os.path.dirname(real), include[1])) if include else ""
            if os.path.isfile(path):
                if os.path.realpath(path) not in closed:
                    files.append(_file(path))
                    paste(files[-1])
                lines.extend(("", f"#line {number + 2} {mark}"))
            elif _ONCE.match(directive) or _PROVIDED_INCLUDE.match(directive):
                once |= bool(_ONCE.match(directive))
                lines.append("")
            else:
                lines.append(line)
                # The compiler skips the marks in a branch that is not taken, so the next branch needs its own.
                if re.match(r"\s*#\s*(else|endif)\s*$", code) and line.count("/*") == line.count("*/"):
                    lines.append(f"#line {number + 2} {mark}")
        if not once:
            closed.remove(real)

    paste(files[0])
    return Source("\n".join(lines) + "\n", tuple(files))
