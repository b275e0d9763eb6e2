"""A plain shell gets a checkpoint before each command line."""

import pytest

from sandbox.core.policy.hooks import reads_commands
from tests.support.checkpoints import marked
from tests.support.host import SANDBOX, write
from tests.support.sessions import latest
from tests.support.terminal import Pty

LINES = [
    "echo one > a",
    "for name in b c; do cp a $name; done",
    "sort a | tr a-z A-Z > d",
    'touch "$(echo e)" TOKEN=made-up',
]
# What shows of those lines in a shell that does not pass them on.
EFFECTS = ["> a", "cp a b; cp a c", "sort a | tr a-z A-Z > d", "touch e 'TOKEN=[redacted]'"]
CHANGED = [[], ["a"], ["b", "c"], ["d"], ["TOKEN=made-up", "e"]]
AS_TYPED = [line.replace("made-up", "[redacted]") for line in LINES]


def labels(host):
    assert {kind for kind, _ in marked(host)} <= {"command"}
    return [label for _, label in marked(host)]


def changed_after_each(host):
    return [sorted(change["path"] for change in each["changes"]) for each in latest(host).checkpoints()]


def type_lines(host, shell, lines, *flags):
    prompt = ("--env", "PS1=ready> ", "--env", "PROMPT=ready> ")
    with Pty(host, SANDBOX, "run", *prompt, *flags, *shell.split()) as terminal:
        for line in lines:
            terminal.expect("ready> ")
            terminal.type(line + "\n")
        terminal.expect("ready> ")
        terminal.type("\x04")
        terminal.wait()
        return terminal.output.decode()


@pytest.mark.parametrize(("shell", "expected"), [("bash --norc", AS_TYPED), ("dash", EFFECTS)])
def test_at_a_terminal(host, shell, expected):
    assert "/run/sandbox" not in type_lines(host, shell, [*LINES, ""])
    assert labels(host) == expected
    assert changed_after_each(host) == CHANGED


def test_zsh_at_a_terminal_still_reads_the_users_files(host):
    write(host.project / "mine/.zshenv", "FIRST=first\n")
    write(host.project / "mine/.zshrc", "PROMPT='ready> '; preexec() { print -n $FIRST >> ~+/hooked }\n")
    type_lines(host, "zsh", LINES, "--env", f"ZDOTDIR={host.project}/mine")
    assert labels(host) == AS_TYPED
    assert (host.project / "hooked").read_text() == "first" * len(LINES)


def test_bash_marks_a_line_that_it_keeps_out_of_its_history_and_nothing_that_is_typed_to_a_program(host):
    lines = ["HISTCONTROL=ignoreboth", "touch a", "touch a", " touch b", "read word; touch c\rswordfish"]
    type_lines(host, "bash --norc", lines)
    assert labels(host) == [lines[0], "touch a", "touch a", "touch b", "read word; touch c"]


def test_a_bash_whose_own_settings_replace_the_hook_is_still_marked(host):
    write(host.project / "rc", "PS0=; PS1='ready> '; touch at-start\n")
    type_lines(host, "bash --rcfile rc", LINES)
    assert labels(host) == EFFECTS


@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_on_a_pipe(host, shell):
    host.sandbox("run", shell, input="\n".join(LINES) + "\n", check=True)
    assert labels(host) == EFFECTS
    assert changed_after_each(host) == CHANGED


@pytest.mark.parametrize("shell", ["dash", "bash"])
def test_a_shell_that_reads_ahead_gets_one_for_each_pipeline(host, shell):
    with write(host.root / "script", "\n".join(LINES) + "\n").open() as script:
        host.sandbox("run", shell, stdin=script, check=True)
    assert labels(host) == [EFFECTS[0], "cp a b", "cp a c", *EFFECTS[2:]]


def test_what_a_program_starts_and_a_shell_with_a_command_get_none(host):
    host.sandbox("run", "sh", input="sh -c 'touch a; touch b'\nexec env touch c\n", check=True)
    assert labels(host) == ["sh -c 'touch a; touch b'", "env touch c"]
    host.run("touch d; touch e", check=True)
    assert marked(host) == []


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        *(
            (each, True)
            for each in ("sh", "/bin/bash -il", "bash --rcfile x", "sh -s a", "zsh -o vi", "sh -")
        ),
        *((each, False) for each in ("", "sh -ec x", "bash x", "bash -o vi x", "sh -- x", "ssh", "python")),
    ],
)
def test_which_commands_are_plain_shells(command, expected):
    assert reads_commands(command.split()) == expected
