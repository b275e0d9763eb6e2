"""Tells the commands that a model chose from those that its agent runs for itself."""

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

# Patterns come from profiles and arguments from the sandbox, so a longer line matches none of them.
LONGEST_LINE = 64 * 1024


class Housekeeping:
    """Built from the [agent] table that a `session start` event carries. An empty one folds nothing."""

    def __init__(self, agent: Mapping[str, Any]) -> None:
        self._own = [re.compile(pattern, re.DOTALL) for pattern in agent.get("housekeeping", ())]
        self._wrappers = [re.compile(pattern, re.DOTALL) for pattern in agent.get("shell_tool", ())]

    def chosen_command(self, argv: Sequence[str]) -> str | None:
        """The model's own words, if this exec is the agent's shell tool running them."""
        line = _line(argv)
        for wrapper in self._wrappers:
            if (match := wrapper.fullmatch(line)) and not self.is_housekeeping(argv):
                groups = match.groupdict()
                return groups.get("command") or _unquote(groups.get("quoted") or "")
        return None

    def is_housekeeping(self, argv: Sequence[str]) -> bool:
        """Ask only about an exec with no chosen command above it: a model may run the same command."""
        line = _line(argv)
        return any(pattern.fullmatch(line) for pattern in self._own)


def _line(argv: Sequence[str]) -> str:
    line = " ".join([argv[0].rpartition("/")[2], *argv[1:]]) if argv else ""
    return line if len(line) <= LONGEST_LINE else ""


def _unquote(word: str) -> str:
    try:
        return " ".join(shlex.split(word))
    except ValueError:
        return word
