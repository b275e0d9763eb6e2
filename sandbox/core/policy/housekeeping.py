"""Tells the commands that a model chose from those that its agent runs for itself."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from sandbox.core.policy.hooks import is_our_hook

# Patterns come from profiles and arguments from the sandbox, so a longer line matches none of them.
# The kernel takes no argument over 128 KiB.
LONGEST_LINE = 132 * 1024

# shlex takes quadratic time on one long word.
_QUOTED_PART = re.compile(r"""'([^']*+)'|"((?:[^"\\]++|\\.)*+)"|\\(.)|([^'"\\]++)|(.)""", re.DOTALL)
_ESCAPE_IN_DOUBLE_QUOTES = re.compile(r'\\(["\\$`])')


class Housekeeping:
    """Built from an [agent] table. An empty one folds nothing."""

    def __init__(self, agent: Mapping[str, Any]) -> None:
        self._own = [re.compile(pattern, re.DOTALL) for pattern in agent.get("housekeeping", ())]
        self._wrappers = [re.compile(pattern, re.DOTALL) for pattern in agent.get("shell_tool", ())]
        self._has_hooks = bool(agent.get("hooks"))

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
        return (self._has_hooks and is_our_hook(argv)) or any(each.fullmatch(line) for each in self._own)


def _line(argv: Sequence[str]) -> str:
    line = " ".join([argv[0].rpartition("/")[2], *argv[1:]]) if argv else ""
    return line if len(line) <= LONGEST_LINE else ""


def _unquote(word: str) -> str:
    parts = []
    for match in _QUOTED_PART.finditer(word):
        single, double, escaped, plain, unclosed = match.groups("")
        if unclosed:
            return word
        parts.append(single or escaped or plain or _ESCAPE_IN_DOUBLE_QUOTES.sub(r"\1", double))
    return "".join(parts)
