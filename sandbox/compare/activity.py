"""What an agent's record says of the commands that its model chose and the context files that it read."""

import fnmatch
import os
from collections.abc import Iterable
from typing import NamedTuple

from sandbox.audit.events import Record
from sandbox.audit.housekeeping import Housekeeping

MOST_LISTED = 200


class Activity(NamedTuple):
    commands: int
    context: list[str]  # relative to the project, or starting with ~/


def read_activity(events: Iterable[Record]) -> Activity:
    """A file counts if the agent itself opened it, or a command that names it did: not `git add` or a search."""
    commands, context = 0, set[str]()
    own: set[int] = set()
    named: dict[int, set[str]] = {}
    start: Record = {}
    housekeeping, patterns = Housekeeping({}), list[str]()

    def is_context(path: str) -> bool:
        return any(fnmatch.fnmatchcase(f"/{path}".lower(), f"*/{pattern}") for pattern in patterns)

    # A wrapper that is housekeeping may still start the model's shell.
    unchosen: set[int] = set()
    for record in events:
        if record["action"] == "start":
            start, agent = record, record.get("agent") or {}
            housekeeping = Housekeeping(agent)
            patterns = [pattern.lower() for pattern in agent.get("context", ())]
        elif record["action"] == "exec" and record["outcome"] != "blocked":
            seq, parent, argv = record["seq"], record["parent"], record["argv"]
            if not unchosen:
                own.add(seq)
                unchosen.add(seq)
            elif parent in unchosen and housekeeping.chosen_command(argv) is not None:
                commands += 1
            elif parent in unchosen:
                unchosen.add(seq)
                if parent in own and not housekeeping.is_housekeeping(argv):
                    own.add(seq)
            elif os.path.basename(record["program"] or "") != "git" and (
                words := list(filter(is_context, argv))
            ):
                named[seq] = {os.path.normpath(os.path.join(record["cwd"] or "/", word)) for word in words}
        elif record["action"] == "read" and record["outcome"] == "done" and len(context) < MOST_LISTED:
            path, process = record["path"], record["process"]
            if (process in own and is_context(path)) or path in named.get(process, ()):
                context.add(_short(path, start))
    return Activity(commands, sorted(context, key=lambda path: (path.count("/"), path)))


def _short(path: str, start: Record) -> str:
    for folder, prefix in ((start["project"], ""), (start["plan"]["home"], "~/")):
        if path.startswith(f"{folder}/"):
            return prefix + path.removeprefix(f"{folder}/")
    return path
