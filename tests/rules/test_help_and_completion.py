import shlex

import pytest
import typer
from typer.testing import CliRunner

from sandbox.cli.app import app
from sandbox.cli.man_page import render
from sandbox.cli.topics import EXAMPLES, TOPICS
from tests.support.host import SANDBOX, write
from tests.support.isolation import CHECKOUT

COMMANDS = sorted(typer.main.get_command(app).commands)


def help_of(*words):
    result = CliRunner().invoke(app, [*words, "--help"], prog_name="sandbox")
    assert result.exit_code == 0
    return result.output


def test_the_list_has_each_command_under_one_task_with_an_example():
    assert sorted(name for names in TOPICS.values() for name in names) == COMMANDS, "see cli/topics.py"
    rest = help_of()
    for title, names in TOPICS.items():
        for wanted in (title, *(EXAMPLES[name][0] for name in names)):
            rest = rest[rest.index(wanted) :]


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_examples_that_the_command_accepts(name):
    shown, command = help_of(name), typer.main.get_command(app).commands[name]
    for example in EXAMPLES[name]:
        assert example in shown
        command.make_context(name, shlex.split(example.partition(" > ")[0])[2:])


def test_the_man_page_is_up_to_date():
    assert (CHECKOUT / "man/sandbox.1").read_text() == render(), "run: make man"


def test_man_shows_each_example_and_option_as_it_is_typed(host):
    page = write(host.root / "sandbox.1", render())
    env = {"LC_ALL": "C.UTF-8", "MANWIDTH": "120"}
    shown = host.outside("man", "--warnings=w", "--local-file", page, env=env, check=True)
    assert shown.stderr == ""
    for name, command in typer.main.get_command(app).commands.items():
        flags = [flag for each in command.params for flag in each.opts if flag.startswith("-")]
        assert [text for text in (*EXAMPLES[name], *flags) if text not in shown.stdout] == []


def completions(host, line):
    """What bash offers after `line`, with the script that `--show-completion` prints."""
    script = f"""eval "$(sandbox --show-completion)"
        COMP_WORDS=({line}) COMP_CWORD={len(line.split()) - 1}
        $(complete -p sandbox | sed 's/.*-F //')
        printf '%s\\n' "${{COMPREPLY[@]}}" """
    env = {"PATH": f"{SANDBOX.rpartition('/')[0]}:{host.env['PATH']}"}
    return host.outside("bash", "-c", script, env=env, check=True).stdout.split()


def test_bash_completes_commands_options_and_sessions(host):
    host.sandbox("run", "--name", "nightly", "true", check=True)
    assert completions(host, "sandbox lea") == ["learn"]
    assert completions(host, "sandbox versions a --sh") == ["--show"]
    assert completions(host, "sandbox run --allow-h") == ["--allow-host"]
    assert completions(host, "sandbox report nig") == ["nightly"]
