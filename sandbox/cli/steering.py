"""`grant`, `revoke` and `exec`. Their usual forms are read here, since typer takes longer than a launch."""

import os
import sys
from collections.abc import Mapping, Sequence

from sandbox.cli.rule_flags import RULE_FLAGS
from sandbox.cli.streams import require_output
from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.ipc.events import About
from sandbox.core.ipc.requests import EVERY_KIND, KINDS_OF_RULES
from sandbox.core.text import printable
from sandbox.record import sessions
from sandbox.session.steering import steer


def run_if_usual(verb: str, words: list[str]) -> int | None:
    """The exit status, or None for words that typer must read."""
    session = words.pop(0) if words and words[0][:1] not in ("-", "") else None
    if verb == "exec":
        return run_inside(session, words[1:]) if words[:1] == ["--"] else None
    given: dict[str, list[str]] = {}
    if not words or len(words) % 2 or "" in words or not RULE_FLAGS.keys() >= set(words[::2]):
        return None
    for flag, value in zip(words[::2], words[1::2], strict=True):
        given.setdefault(RULE_FLAGS[flag].keyword, []).append(value)
    (grant if verb == "grant" else revoke)(session, given)
    return 0


def run_inside(session: str | None, command: Sequence[str]) -> int:
    from sandbox.session import exec_client

    folder = _choose(Folders.of(), session)
    return exec_client.run_inside(folder, command or ["sh", "-c", 'exec "$(command -v "$SHELL" || echo sh)"'])


def grant(session: str | None, given: Mapping[str, list[str]]) -> None:
    require_output()
    folders = Folders.of()
    folder = _choose(folders, session)
    _say("granted", folder, given, steer(folder, "grant", given))
    project = folder.info().project
    if (rules := _rules_in(given)) and os.path.exists(f"{folders.of_project(project)}/answers.toml"):
        from sandbox.core.supervisor.standing_answers import forget_refusals

        for refusal in forget_refusals(folders, project, [" ".join(rule) for rule in rules]):
            print(f"no longer always refused in this project: {printable(refusal)}")


def revoke(session: str | None, given: Mapping[str, list[str]]) -> None:
    if not any(given.values()):
        raise SandboxError("say what to revoke, such as --read PATH, --publish PORT or --allow-host HOST")
    folders, rules, is_running = Folders.of(), _rules_in(given), False
    project = sessions.project_at(folders, os.getcwd())
    are_answers = len(rules) == sum(map(len, given.values()))
    # Answers outlive the sessions that gave them.
    if session or not are_answers or any(info.project == project for _, info in sessions.every(folders)):
        folder = _choose(folders, session)
        project, is_running = folder.info().project, folder.state() == "running"
        if is_running or not are_answers:
            _say("revoked", folder, given, steer(folder, "revoke", given))
    if rules:
        from sandbox.core.supervisor.standing_answers import forget

        if forgotten := forget(folders, project, rules, must_exist=not is_running):
            print(f"no longer always allowed in this project: {printable(', '.join(forgotten))}")


def _choose(folders: Folders, wanted: str | None) -> sessions.SessionFolder:
    """Says which session it took, if several are running."""
    folder = sessions.choose(folders, wanted, ".", prefer_running=True)
    if wanted is None:
        project = folder.info().project
        open_ones = (
            pair for pair in sessions.every(folders) if pair[1].project == project and not pair[1].ended
        )
        names = [info.name or info.id for each, info in open_ones if each.state() == "running"]
        if len(names) > 1:
            others = ", ".join(names[1:6])
            print(
                printable(f"sandbox: this is for {names[0]}, the latest; also running: {others}"),
                file=sys.stderr,
            )
    return folder


def _rules_in(given: Mapping[str, list[str]]) -> list[tuple[About, str]]:
    """Those that an answer to a request could have added too."""
    return [
        (kind, rule)
        for name, each in given.items()
        for kind in EVERY_KIND
        if kind == KINDS_OF_RULES[name]
        for rule in each
    ]


def _say(what: str, folder: sessions.SessionFolder, given: Mapping[str, list[str]], lines: list[str]) -> None:
    listed = ", ".join(rule for rules in given.values() for rule in rules)
    print(*map(printable, [f"{what} in session {folder.id}: {listed}", *lines]), sep="\n")
