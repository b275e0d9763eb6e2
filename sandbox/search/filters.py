"""Which events are wanted."""

import os
import re
import time
from collections.abc import Callable, Sequence
from datetime import date, datetime, timedelta
from itertools import product
from typing import Any, NamedTuple, Self, get_args

from sandbox.core.errors import SandboxError
from sandbox.core.ipc.events import EventKind
from sandbox.core.policy.units import parse_duration
from sandbox.core.text import iso_time, printable, shorten
from sandbox.record.store import parse_lines
from sandbox.search import patterns
from sandbox.search.patterns import TermPattern
from sandbox.search.terms import Term, TermReader

KINDS = get_args(EventKind)

_DAYS_BACK = {"today": 0, "yesterday": 1}
_LONGEST_PATTERN = 4096


class EventFilter(NamedTuple):
    conditions: list[list[TermPattern]]  # an event must match some pattern of each
    since: str  # as an event's `time`, or empty

    @classmethod
    def parse(
        cls,
        paths: Sequence[str | os.PathLike[str]],
        hosts: Sequence[str],
        programs: Sequence[str],
        since: str | datetime | None,
        kinds: Sequence[str],
        blocked: bool,
        cwd: str,
        home: str,
    ) -> Self:
        conditions = [
            _any_of("--path", paths, lambda text: patterns.path_patterns(text, cwd, home)),
            _any_of("--host", hosts, patterns.host_patterns),
            _any_of("--program", programs, lambda text: patterns.program_patterns(text, cwd, home)),
            _any_of("--kind", kinds, _kind_patterns),
            patterns.exactly("outcome", "blocked") if blocked else [],
        ]
        return cls([each for each in conditions if each], "" if since is None else _event_time(since))

    @property
    def needs_earlier_events(self) -> bool:
        return any(pattern.facet == "program" for condition in self.conditions for pattern in condition)

    def sieve(self, project: str) -> Callable[[Sequence[bytes]], Sequence[bytes]]:
        """A function that takes one session's lines, batch by batch, and returns the wanted ones."""
        if not self.conditions:
            return self.recent
        reader = TermReader()

        def sift(lines: Sequence[bytes]) -> Sequence[bytes]:
            kept = []
            for line, event in zip(lines, parse_lines(lines), strict=True):
                terms = reader.terms(event)
                if event["time"] >= self.since and self._holds_for(terms, project):
                    kept.append(line)
            return kept

        return sift

    def recent(self, lines: Sequence[bytes]) -> Sequence[bytes]:
        if not self.since:
            return lines
        events = zip(lines, parse_lines(lines), strict=True)
        return [line for line, event in events if event["time"] >= self.since]

    def _holds_for(self, terms: list[Term], project: str) -> bool:
        for condition in self.conditions:
            for pattern, (facet, term) in product(condition, terms):
                if pattern.facet == facet and pattern.matches(term, project):
                    break
            else:
                return False
        return True


def _any_of(flag: str, values: Sequence[Any], parse: Callable[[str], list[TermPattern]]) -> list[TermPattern]:
    if not isinstance(values, list | tuple):
        raise SandboxError(f"{flag[2:]}s is a list, not {type(values).__name__}")
    found = []
    for value in values:
        text = os.fspath(value) if isinstance(value, os.PathLike) else value
        try:
            if not isinstance(text, str) or not 0 < len(text) <= _LONGEST_PATTERN or "\0" in text:
                raise ValueError(f"give a text of 1 to {_LONGEST_PATTERN:,} characters, with no NUL")
            found += parse(text)
        except (ValueError, re.error) as error:
            raise SandboxError(f"{flag} {shorten(printable(str(text)), 100)}: {error}") from None
    return found


def _kind_patterns(text: str) -> list[TermPattern]:
    if text.lower() not in KINDS:
        raise ValueError(f"no such kind; there are {', '.join(KINDS)}")
    return patterns.exactly("kind", text.lower())


def _event_time(since: str | datetime) -> str:
    try:
        return iso_time(max(_seconds(str(since)), 0))
    except (ValueError, OverflowError):
        raise SandboxError(
            f"--since {shorten(printable(str(since)), 100)}: not a time; "
            "give one such as 90m, 7d, yesterday, 2026-12-25 or '2026-12-25 13:00'"
        ) from None


def _seconds(text: str) -> float:
    if text in _DAYS_BACK:
        text = str(date.today() - timedelta(_DAYS_BACK[text]))
    elif re.fullmatch(r"\d\d:\d\d(:\d\d)?", text):
        text = f"{date.today()} {text}"
    if text.endswith(tuple("smhd")):
        return time.time() - parse_duration(text)
    # Half a microsecond more, so that rounding cannot move it to the one before.
    return datetime.fromisoformat(text).timestamp() + 5e-7
