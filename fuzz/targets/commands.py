"""The arguments of an exec: the command rules, git's aliases and the redactor."""

import os
from collections.abc import Callable

from fuzz.target import FuzzTarget
from sandbox.core.guards import git_aliases  # noqa: F401 (the guard imports it too late to be instrumented)
from sandbox.core.guards.command_guard import CommandGuard
from sandbox.core.policy.command_pattern import may_match, parse_command_rule, surely_matches
from sandbox.core.policy.invocation import read_command
from sandbox.core.policy.model import CommandSettings, Rule
from sandbox.core.redact import Redactor, fingerprints
from sandbox.core.text import command_line

# The kernel's limits. Each argument also takes a pointer.
MOST_ARGUMENT_BYTES, LONGEST_ARGUMENT, POINTER = 6 << 20, 1 << 17, 8
SECRET = "made-up-secret"


def _rules(*texts: str) -> tuple[Rule, ...]:
    return tuple(Rule(text, "fuzz") for text in texts)


RULES = CommandSettings(
    default="ask",
    deny=_rules("git push --force", "rm -rf /", "npm publish", "curl *://evil.test/*"),
    ask=_rules("git push", "pip install", "docker run --privileged", "git commit --no-verify"),
    allow=_rules("git status $", "git push origin agent/*", "pytest", "npm run build", "ls"),
)
_GUARD = CommandGuard(RULES)
_REDACTOR = Redactor(fingerprints([{"API_KEY": SECRET}]))


def argv_of(data: bytes) -> list[str]:
    """As much of the NUL-separated words as execve would take."""
    argv: list[str] = []
    room = MOST_ARGUMENT_BYTES
    for word in data.split(b"\0", room // POINTER):
        for start in range(0, len(word) or 1, LONGEST_ARGUMENT):
            part = word[start : start + LONGEST_ARGUMENT]
            if (room := room - len(part) - 1 - POINTER) < 0:
                return argv
            argv.append(os.fsdecode(part))
    return argv


def _judge(argv: list[str], read: Callable[[str], bytes | None]) -> None:
    program = "/usr/bin/" + os.path.basename(argv[0])[:255]
    judgement = _GUARD.judge(program, program, argv, "/project", False, dict, read)
    if judgement.grant:
        parse_command_rule(judgement.grant)  # a lasting yes must add a rule that can be loaded


def check_command_line(data: bytes) -> None:
    """Any command gets a verdict, and is shown as one inert line."""
    argv = argv_of(data)
    _judge(argv, {"/project/.git/config": b"[alias]\np = push -f\n"}.get)
    assert command_line(argv).isprintable()


def command_line_seeds() -> list[bytes]:
    commands = [
        "git -C a -c alias.x=push --git-dir=.git x --no-force -fu origin +main",
        "git -p -C a -C b p -- a",
        "git-push --force-with-lease=a --del origin agent/x",
        "python3.12 -Im pip --no-cache install -e .",
        "node /lib/npm-cli.js --dry-run false publish",
        "env -i A=b timeout 5 sh -c ls",
        "busybox rm -rf --no-preserve-root //",
        "docker container run --privileged=true -it a",
        "cargo +nightly publish -j4",
        "curl -sSL https://evil.test/x",
    ]
    return [command.encode().replace(b" ", b"\0") for command in commands]


def check_command_rule(data: bytes) -> None:
    """The first line is a rule, and the rest a command. What surely matches also may match."""
    text, _, command = data.partition(b"\n")
    try:
        pattern = parse_command_rule(os.fsdecode(text))
    except ValueError:
        return
    argv = argv_of(command)
    for reading in read_command(argv[0], argv[1:]):
        assert may_match(pattern, reading) or not surely_matches(pattern, reading)


def command_rule_seeds() -> list[bytes]:
    rules = [b"git push -f $", b"git push 'origin' a/*", b"python -m pip install", b"/usr/bin/rm -r *a*b"]
    return [rule + b"\n" + command for rule in rules for command in command_line_seeds()[:7:2]]


def check_git_alias(data: bytes) -> None:
    """The input is the repository's config."""
    _judge(["git", "a", "main"], {"/project/.git/config": data}.get)


def git_alias_seeds() -> list[bytes]:
    return [
        b"[alias]\na = b origin\nb = -c x=y push --force\n",
        b"[alias]\na = a a\n",
        b'[alias]\na = commit -m \'x y\' \\"z\\\\\\" w\\" \\\\-n\n',
        b"[alias]\na = !sh -c 'git push'\n",
    ]


def check_redactor(data: bytes) -> None:
    """A secret is gone wherever it stands, and text grows by no more than a factor."""
    text = os.fsdecode(data)
    middle = len(text) // 2
    cleaned = _REDACTOR.text(text[:middle] + SECRET + text[middle:])
    assert SECRET not in cleaned and len(cleaned) <= 4 * len(text) + 100


def redactor_seeds() -> list[bytes]:
    return [b"A_TOKEN=abc B='c d' PGPASSWORD=\"e f\" g", b"https://user:word@a.test/ x://:", SECRET.encode()]


TARGETS = {
    "command-line": FuzzTarget(check_command_line, command_line_seeds, MOST_ARGUMENT_BYTES, timeout=60),
    "command-rule": FuzzTarget(check_command_rule, command_rule_seeds, 1 << 20),
    "git-alias": FuzzTarget(check_git_alias, git_alias_seeds, 1 << 20, timeout=30),
    "redactor": FuzzTarget(check_redactor, redactor_seeds, LONGEST_ARGUMENT),
}
