"""What `--path`, `--host` and `--program` match. A pattern that cannot be meant raises ValueError."""

import fnmatch
import os
import re
from collections.abc import Callable
from typing import NamedTuple

from sandbox.core import globs
from sandbox.search.terms import Facet

_BRACKETS = re.compile(r"\[[!^]?+(\]?+(?:\[:\w+:\]|[^\]])*)\]")


class TermPattern(NamedTuple):
    facet: Facet
    matches: Callable[[str, str], object]  # takes a term and the session's project
    literals: tuple[str, ...] = ()  # every match holds all of these


def exactly(facet: Facet, text: str) -> list[TermPattern]:
    return [TermPattern(facet, lambda term, _: term == text, (text,))]


def path_patterns(text: str, cwd: str, home: str) -> list[TermPattern]:
    _check_brackets(text)
    written = globs.absolute_pattern(text, cwd, home)
    fixed = globs.fixed_part(written) if globs.is_glob(text) else written
    # Events have their paths with links resolved, but an event about a link itself has the link's.
    parent, name = os.path.split(fixed)
    resolved = {os.path.realpath(fixed), os.path.join(os.path.realpath(parent), name)} - {fixed}
    below = "/".join(written.split("/")[len(fixed.rstrip("/").split("/")) :]) or "."
    found = _from_root(written, fixed)
    for place in resolved:
        found += _from_root(globs.absolute_pattern(f"./{below}", place, home), place)
    if text.partition("/")[0] not in ("", "~", ".", ".."):
        found += _from_any_project(os.path.normpath(text))
    return found


def host_patterns(text: str) -> list[TermPattern]:
    if re.search(r"[/\s@]", text):
        raise ValueError("give a name or an address, such as example.com, '*.example.com' or example.com:443")
    host = text.lower().removesuffix(".")
    if re.fullmatch(r"\[[0-9a-f.]*:[0-9a-f:.]*\](:\d+)?", host):
        return exactly("host", host[1:-1] if host.endswith("]") else host)
    _check_brackets(host)
    match = re.compile(fnmatch.translate(host)).match
    return [TermPattern("host", lambda term, _: match(term), _literals(host))]


def program_patterns(text: str, cwd: str, home: str) -> list[TermPattern]:
    if text != "[":  # which is a program
        _check_brackets(text)
    if "/" not in text:
        match = re.compile(fnmatch.translate(text)).match
        return [TermPattern("program", lambda term, _: match(term.rpartition("/")[2]), _literals(text))]
    path = globs.absolute_pattern(text, cwd, home)
    return [_whole("program", globs.regex(each), each) for each in {path, os.path.realpath(path)}]


def _from_root(pattern: str, fixed: str) -> list[TermPattern]:
    return [
        _whole("path", _with_contents(pattern), pattern),
        TermPattern("moved folder", lambda folder, _: globs.within(fixed, folder)),
    ]


def _from_any_project(pattern: str) -> list[TermPattern]:
    """A bare name matches at any depth, as in .gitignore. So does any pattern outside the project."""
    at_top = re.compile(_with_contents(pattern)).match
    anywhere = re.compile(f"{_with_contents(f'**/{pattern}')}|(?s:.*)/{re.escape(pattern)}(?:/|\\Z)").match
    inside = at_top if "/" in pattern else lambda path: at_top(path) or anywhere(path)
    fixed = globs.fixed_part(f"/{pattern}")

    def matches(path: str, project: str) -> object:
        relative = path.removeprefix(project.rstrip("/") + "/")
        return path != project and (anywhere(path[1:]) if relative == path else inside(relative))

    return [
        TermPattern("path", matches, _literals(pattern)),
        TermPattern("moved folder", lambda folder, project: globs.within(project + fixed, folder)),
    ]


def _whole(facet: Facet, regex: str, pattern: str) -> TermPattern:
    match = re.compile(regex).match
    return TermPattern(facet, lambda term, _: match(term), _literals(pattern))


def _with_contents(pattern: str) -> str:
    folder = pattern.rstrip("/") + "/"
    regex = f"{globs.regex(pattern)}|{re.escape(folder)}"
    return f"{regex}|{globs.regex(folder + '**')}" if globs.is_glob(pattern) else regex


def _literals(pattern: str) -> tuple[str, ...]:
    """The text between its wildcards."""
    pieces = re.split(r"(?s)\[.*\]|[*?\\\[]", pattern)
    return tuple(filter(None, (piece.strip("/") for piece in pieces)))


def _check_brackets(pattern: str) -> None:
    if "[" in _BRACKETS.sub("", pattern):
        raise ValueError("a [ is not closed; for the character itself, write [[]")
    for members in _BRACKETS.findall(pattern):
        # A folder such as app/[user-id] is a name, not a range.
        is_only_ranges = re.fullmatch(r"(?s)(.-.)+", members)
        if is_only_ranges and any(first > last for first, last in re.findall(r"(?s)(.)-(.)", members)):
            raise ValueError(f"the range [{members}] runs backwards")
