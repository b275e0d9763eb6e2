"""Empty strings, huge numbers and deep nesting each get one line, a failing status, and change nothing."""

import json

import pytest
import typer
from typer.testing import CliRunner

from sandbox.cli.app import app
from sandbox.core.errors import SandboxError
from sandbox.core.policy.profiles import check_profile
from tests.support.host import write

HUGE = "9" * 5000
COMMANDS = typer.main.get_command(app).commands
VALUES = [
    pytest.param(name, parameter, id=f"{name} {parameter.opts[0]}")
    for name, command in COMMANDS.items()
    for parameter in command.params
    if not getattr(parameter, "is_flag", False) and parameter.nargs != -1
]
NUMBERS = [
    "approve --request",
    "undo --process",
    "compare --agent a --check c p --jobs",
    "explain --publish",
    "explain --max-processes",
    "explain --timeout",
    "gc --max-size",
]


@pytest.fixture
def refusal(host, monkeypatch):
    monkeypatch.chdir(host.project)

    def refusal(*words):
        env = host.env | {"XDG_CONFIG_HOME": None, "XDG_STATE_HOME": None}
        error = CliRunner().invoke(app, words, env=env).exception
        assert isinstance(error, SandboxError) and "\n" not in str(error) and len(str(error)) < 300
        return str(error)

    return refusal


def assert_one_line(result, cause):
    assert (result.returncode, result.stderr.count("\n")) == (125, 1), result.stderr
    assert cause in result.stderr and len(result.stderr) < 500


@pytest.mark.parametrize(("command", "parameter"), VALUES)
def test_no_value_of_any_command_may_be_empty(refusal, command, parameter):
    words = [parameter.opts[0], ""] if parameter.opts[0].startswith("-") else [""]
    assert refusal(command, *words).endswith(": cannot be empty")


def test_an_empty_path_does_not_undo_everything(host):
    host.run("touch made", check=True)
    assert_one_line(host.sandbox("undo", "--yes", "--path", "", refused=True), "--path: cannot be empty")
    assert (host.project / "made").exists()


def test_an_empty_question_after_the_command_of_explain(refusal):
    assert refusal("explain", "sh", "--path=") == "--path: cannot be empty"


def test_a_commands_own_arguments_may_be_empty(host):
    assert host.sandbox("run", "printf", "[%s]", "", check=True).stdout == "[]"
    host.sandbox("explain", "printf", "", check=True)


@pytest.mark.parametrize("digits", [30, 4000, 5000])
@pytest.mark.parametrize("words", NUMBERS)
def test_a_huge_number_in_a_flag(refusal, words, digits):
    message = refusal(*words.split(), "9" * digits)
    assert message.startswith(words.split()[-1]) and ("too large" in message or "is not a" in message)


@pytest.mark.parametrize(
    "flags",
    [["--timeout", "999999999999999d"], ["--memory", "999999999999999TiB"], ["--max-processes", "9" * 18]],
    ids=lambda flags: flags[0],
)
def test_the_largest_limits_that_are_accepted_work(host, flags):
    result = host.run("sleep 0.5; echo ran", *flags)
    assert (result.returncode, result.stdout) == (0, "ran\n"), result.stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"limits.processes = {HUGE}", "too large"),
        (f"limits.processes = 0x{HUGE}", "too large"),
        (f"limits.processes = {HUGE[:30]}", "limits.processes: the number is too large"),
        (f"description = 0x{HUGE}", "too large"),
        (f"agent.set.A = 0x{HUGE}", "too large"),
        ("limits.timeout = 1e999", "limits.timeout: 'inf' is not a duration"),
        ("limits.memory = nan", "limits.memory: 'nan' is not a size"),
        ("agent.set.A = 1e999", "finite"),
        (f"agent.housekeeping = ['a{{{HUGE[:30]}}}']", "not a regular expression"),
        (f"agent.housekeeping = ['{'(' * 5000}']", "not a regular expression"),
        ("agent.set.A = " + "[" * 300 + "]" * 300, "nested too deeply"),
        ("a." * 400_000 + "a = 1", "nested too deeply"),
        ("[" + "'a' . " * 100_000 + "a]", "nested too deeply"),
        ("extends = ['']", "extends: cannot be empty"),
    ],
    ids=lambda value: value[:30],
)
def test_in_a_profile(text, cause):
    with pytest.raises(SandboxError) as caught:
        check_profile(text, "p.toml")
    assert cause in str(caught.value) and "\n" not in str(caught.value) and len(str(caught.value)) < 300


def test_a_huge_number_in_a_profile_stops_the_launch(host):
    write(host.config / "config.toml", f"[limits]\nprocesses = {HUGE}")
    assert_one_line(host.run("touch ran", refused=True), "config.toml: holds a number that is too large")
    assert not (host.project / "ran").exists()


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("s.json", f'{{"permissions": {HUGE}}}', "too large"),
        ("s.json", '{"permissions": 1e999}', "must be an object"),
        ("s.json", '{"permission": ' + "[" * 5000, "nested too deeply"),
        ("s.rules", f"prefix_rule(pattern = {HUGE})", "too large"),
        ("s.rules", "prefix_rule(" + "[" * 5000, "nested"),
    ],
    ids=lambda value: value[:30],
)
def test_in_imported_settings(host, refusal, name, text, cause):
    assert cause in refusal("import", str(write(host.root / name, text)))


@pytest.mark.parametrize("value", [HUGE, f"0x{HUGE}", "[" * 100 + "]" * 100], ids=lambda value: value[:4])
def test_in_an_agents_settings(host, value):
    write(host.home / ".codex/config.toml", f"model = {value}")
    assert_one_line(host.run("touch ran", "-p", "codex", refused=True), "config.toml")


def test_in_what_we_stored(host, refusal):
    host.run("true", check=True)
    (file,) = host.state.glob("sessions/*/session.json")
    whole = json.dumps(json.loads(file.read_text()) | {"started": "@"})
    for value in (HUGE, HUGE[:30], "1e300", "1e999", "NaN", '"soon"', "[" * 100_000):
        file.write_text(whole.replace('"@"', value))
        assert "session.json is missing or damaged" in refusal("report", file.parent.name)
