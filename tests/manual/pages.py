"""Reads the examples out of a page of the manual, and compares the output that it shows.

sh        each line is a command
console   a line after `$ ` is a command, and the lines up to the next are its output
toml      a file, whose name is in a comment on the first line
yaml      a CI job; the lines of its steps are commands
text      a picture of a screen, which a test may look for

In output, `…` stands for any text, and on a line of its own for any number of lines.
"""

import re
from typing import NamedTuple

import yaml

_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
_VARIES = {
    r"\b[0-9a-f]{10,}\b": "ID",
    r"(\d{4}-\d\d-\d\d )?\d\d:\d\d(:\d\d(\.\d+)?)?": "TIME",
    r"\b\d+\.\ds\b": "SECONDS",
    r"\d+(?= in \.git)": "N",  # by the version of git
    r"(?<=\[)\d+(?=\])|(?<=#)\d+|\d+(?= TIME \w+  )": "N",  # an event's number
    r" +": " ",
}


class Command(NamedTuple):
    line: str
    output: list | None = None  # None if the page does not show it


class File(NamedTuple):
    name: str
    text: str


def examples(page):
    """Each Command and File, in order. An example in any other form is an error."""
    for language, text in _BLOCK.findall(page):
        if language == "sh":
            yield from _commands(text)
        elif language == "console":
            before, *parts = re.split(r"^\$ ", text, flags=re.MULTILINE)
            assert not before, f"output with no command: {before}"
            yield from (Command(line, output) for line, *output in map(str.splitlines, parts))
        elif language == "toml":
            yield File(re.match(r"# (\S+)\n", text)[1], text)
        elif language == "yaml":
            for job in yaml.safe_load(text)["jobs"].values():
                yield from _commands("\n".join(step.get("run", "") for step in job["steps"]))
        else:
            assert language == "text" and not re.search(r"\bsandbox +[a-z-]", text), f"is not run: {text}"


def _commands(text):
    lines = (re.sub(r"\s+# .*", "", line) for line in text.splitlines())
    return map(Command, filter(None, lines))


def screens(page):
    return [text.splitlines() for language, text in _BLOCK.findall(page) if language == "text"]


def examples_in_prose(page):
    """Those that say more than a command's name, in a code span or an indented block."""
    prose = _BLOCK.sub("", page)
    found = re.findall(r"(?:`|^ {4,}(?:\$ )?)(sandbox [^`\n]*)", prose, re.MULTILINE)
    return [example for example in found if not re.fullmatch(r"sandbox [a-z]+", example)]


def matches(shown, output):
    pattern = "".join(
        r"(?:.*\n)*?" if line == "…" else ".*".join(map(re.escape, line.split("…"))) + "\n"
        for line in map(_steady, shown)
    )
    return bool(re.fullmatch(pattern, "".join(f"{_steady(line)}\n" for line in output.splitlines())))


def _steady(line):
    for pattern, replacement in _VARIES.items():
        line = re.sub(pattern, replacement, line)
    return line.strip()
