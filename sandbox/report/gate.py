"""`report --fail-on`. What was not watched does not pass."""

from collections.abc import Iterable

from sandbox.core.errors import SandboxError
from sandbox.report import coverage
from sandbox.report.reading import Reading

_HOLDS = {
    "blocked": "something was blocked",
    "held": "a change was held",
    "gap": "the record has a gap",
    "secret": "there was an attempt on a secret",
    "attention": "something needs attention",
}


def kinds_in(given: Iterable[str]) -> list[str]:
    kinds = [word.strip().lower() for text in given for word in text.split(",")]
    for kind in kinds:
        if kind not in _HOLDS:
            raise SandboxError(f"--fail-on {kind!r}: no such kind; there are {', '.join(_HOLDS)}")
    return kinds


def failures(reading: Reading, kinds: list[str]) -> list[str]:
    found = set(reading.attention.found)
    if "quarantined" in found:
        found.add("blocked")
    if reading.state != "ended" or "damaged" in found:
        found.add("gap")
    lines = [f"{kind}: {_HOLDS[kind]}" for kind in dict.fromkeys(kinds) if kind in found]
    if kinds and reading.state == "running":
        lines.append("the session is still running")
    elif (
        "secret" in kinds
        and "secret" not in found
        and not coverage.watched_secrets(reading.info, reading.digest.start)
    ):
        lines.append("secret: attempts on secrets were not watched")
    return lines
