"""Follows the README and each guide from top to bottom, as a reader would: see `pages` for what is run."""

import shlex
import subprocess
from pathlib import Path

import pytest

from sandbox import api
from tests.manual import pages
from tests.support.forge import sign_with_ssh
from tests.support.forge_tools import PREFIX, use_tools
from tests.support.github import GitHub, github_forge
from tests.support.host import SANDBOX, eventually, write
from tests.support.isolation import CHECKOUT
from tests.support.team import FLOOR, Team
from tests.support.terminal import Pty, Tmux

PAGES = {path.stem: path.read_text() for path in [CHECKOUT / "README.md", *CHECKOUT.glob("docs/guides/*.md")]}
PROJECT = {
    "README.md": "A shopp.\nIt sells things.\n",
    "NOTES.md": "Remember the release.\n",
    "src/app.py": "def total(prices):\n    return sum(prices) + 1\n",
}
# These would change this machine, or start these tests again. tests/test_install.py stands for them.
SET_UP = ("sudo apt", "sudo sysctl", "pipx install", "make run", "make test")
DETACH = "\x1d"


class Reader:
    """Types a page's commands. Its attributes say what else happens, by the start of a command."""

    def __init__(self, host, page):
        self.host, self.page = host, page
        self.prompts = []  # typed to an interactive agent
        self.failing = ()  # these exit with a status other than 0
        self.before, self.instead = {}, {}

    def follow(self):
        for example in pages.examples(self.page):
            if isinstance(example, pages.File):
                write(self.host.project / example.name, example.text)
            elif example.line.startswith(SET_UP):
                assert "sandbox " not in example.line
            else:
                self._take(self.before, example.line)
                if not self._take(self.instead, example.line):
                    self._run(*example)
        assert not self.before and not self.instead, "the page no longer has these commands"

    def _take(self, actions, line):
        start = next((start for start in actions if line.startswith(start)), None)
        if start:
            actions.pop(start)(line)
        return bool(start)

    def _run(self, line, shown):
        typed = "".join(f"{prompt}\n" for prompt in self.prompts) if line.startswith("sandbox run") else None
        result = self.host.outside("bash", "-c", line, input=typed, stderr=subprocess.STDOUT)
        output = result.stdout.replace(str(self.host.home), "/home/dev")
        assert bool(result.returncode) == line.startswith(self.failing), f"$ {line}\n{output}"
        assert shown is None or pages.matches(shown, output), f"$ {line}\n{output}"

    def at_a_terminal(self, awaited, key):
        def use(line):
            with Pty(self.host, *shlex.split(line), columns=120) as terminal:
                terminal.expect(awaited)
                terminal.type(key)
                assert terminal.wait() == 0

        return use

    def find(self, name):
        return api.find(name, cwd=self.host.project, env=self.host.env)


@pytest.fixture
def reader(host, request):
    """Of the page that the test is named after."""
    (host.home / "code").mkdir()
    host.project = host.project.rename(host.home / "code/app")
    host.repository(PROJECT)
    tools = host.root / "stand-ins/bin"
    for name in ("claude", "codex"):
        write(tools / name, Path(__file__).with_name("stand_in.py").read_text(), 0o755)
    write(tools / "npm", "#!/bin/sh\necho published\n", 0o755)
    write(tools / "sandbox", f'#!/bin/sh\nexec {SANDBOX} "$@"\n', 0o755)
    host.env["PATH"] = f"{tools}:{host.env['PATH']}"
    host.env["ANTHROPIC_API_KEY"] = host.env["OPENAI_API_KEY"] = "made-up-key-0123456789"
    yield Reader(host, PAGES[request.node.name.removeprefix("test_").replace("_", "-")])
    for session in (host.state / "sessions").glob("*"):
        if (found := api.find(session.name, env=host.env)).state() == "running":
            found.stop()


def test_README(host, reader):
    reader.prompts = ["Add the feature", "Tidy up a little"]
    reader.follow()
    assert "def f()" in (host.project / "src/app.py").read_text()


def test_first_day(host, reader):
    reader.prompts = ["Fix the total", "Run the tests before each commit"]
    reader.follow()
    assert "Fix the total" in (host.home / "report.html").read_text()
    assert (host.project / ".git/hooks/pre-commit").read_text() == "make test\n"


def test_going_back(host, reader):
    with Tmux(host) as terminal:
        terminal.start("sandbox", "run", "claude").wait_for("Ready.")
        for prompt in ("Add the feature", "Tidy up a little"):
            terminal.type(f"{prompt}\r")
            terminal.wait_for(f"Done: {prompt}")
        terminal.press("C-^")
        ((*rows, keys),) = pages.screens(reader.page)
        terminal.wait_for(keys.strip())
        eventually(lambda: pages.matches([*rows, "…"], terminal.screen()))
        host.sandbox("stop", check=True)
    reader.follow()
    assert {name: (host.project / name).read_text() for name in PROJECT} == PROJECT
    assert (host.project / "recovered.py").read_text() == PROJECT["src/app.py"]


@pytest.mark.fetched_tools
def test_pull_request(host, internet, reader):
    forge, github = github_forge(host, internet), GitHub(host, internet)
    use_tools(host, "gh")
    write(host.config / "config.toml", f'filesystem.read = ["{PREFIX.resolve()}"]\n')
    reader.before["sandbox run --auto -p github"] = lambda _: sign_with_ssh(host)
    reader.follow()
    assert forge.refs()["refs/heads/agent/typo"] == "Fix the typo"
    assert [given["headRefName"] for _, given in github.changes] == ["agent/docs", "agent/tests"]
    host.git("-C", forge.root / "team/app.git", "verify-commit", "agent/docs", "agent/tests")


def test_blocked(host, internet, reader):
    write(host.home / "code/lib/NOTES", "Notes on the library.\n")
    write(host.project / ".env", "TOKEN=made-up\n")
    internet.web("docs.example.com", lambda _: b"The documentation.\n")
    reader.failing = ("sandbox run sh", "sandbox run --read")
    reader.before["sandbox pending"] = lambda _: eventually(reader.find("release").pending)
    reader.follow()


def test_several_agents(host, reader):
    attach_to_docs = reader.at_a_terminal("Done: Shorten the README", DETACH)
    reader.instead["sandbox ls --watch"] = reader.at_a_terminal("2 sessions running", "q")
    reader.instead["sandbox attach"] = reader.at_a_terminal("Done: Fix the parser", DETACH)
    reader.before["sandbox stop docs"] = lambda _: attach_to_docs("sandbox attach docs")
    reader.follow()
    assert "+ 1" not in (host.project / "src/app.py").read_text()
    assert host.git("show", "agent/docs:README.md") == "A shop.\n"


def test_ci(host, reader):
    host.env |= {"RUNNER_TEMP": str(host.root), "GITHUB_STEP_SUMMARY": str(host.root / "summary.md")}
    reader.follow()
    assert "src/app.py" in (host.root / "summary.md").read_text()


def test_team(host, reader):
    team = Team(host)
    write(host.root / "stand-ins/bin/sandbox", Path(host.program).read_text(), 0o755)

    def install(line):
        *_, source, target = line.split()
        assert target == FLOOR
        team.sets((host.project / source).read_text())

    reader.instead["sudo install"] = install
    reader.follow()


@pytest.mark.parametrize("name", sorted(PAGES))
def test_no_example_is_left_out(name):
    assert f"test_{name.replace('-', '_')}" in globals(), "a new guide needs a test here"
    run = {each[0] for page in PAGES.values() for each in pages.examples(page)}
    run.add("sandbox --help")  # tests/rules/test_help_and_completion.py
    assert [example for example in pages.examples_in_prose(PAGES[name]) if example not in run] == []


@pytest.mark.parametrize("block", ["```\nsandbox ls\n```", "```bash\nls\n```", "```text\n$ sandbox ls\n```"])
def test_an_example_in_another_form_is_noticed(block):
    with pytest.raises(AssertionError):
        list(pages.examples(block))


def test_output_must_match_but_for_what_varies():
    shown = ["exited 0 after 1.5s (session 4040d912699f)", "…", "next …"]
    assert pages.matches(shown, "exited 0 after 0.2s (session 3b024533733d)\na\nb\nnext  report\n")
    assert not pages.matches(shown, "exited 1 after 0.2s (session 3b024533733d)\nnext report\n")
    assert not pages.matches(["one"], "one\ntwo\n")
