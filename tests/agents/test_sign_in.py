"""A sign-in is made once and serves every project. All tokens here are made up."""

import json
import shlex

import pytest

from sandbox.agents.private_home import PrivateHome
from sandbox.agents.sign_in import SignInMerger, shared_entries
from sandbox.core.folders import Folders
from tests.support.host import eventually, write

FILES = {
    "claude": "~/.claude/.credentials.json",
    "codex": "~/.codex/auth.json",
    "opencode": "~/.local/share/opencode/auth.json",
    "pi": "~/.pi/agent/auth.json",
    "goose": "~/.config/goose/secrets.yaml",
}


@pytest.fixture
def other(host):
    (host.home / "work/other").mkdir()
    return host.home / "work/other"


def save(agent, entries):
    """By rename, as the agents do."""
    file = FILES[agent]
    return f"mkdir -p $(dirname {file}); echo {shlex.quote(json.dumps(entries))} > ~/new; mv ~/new {file}"


def run(host, agent, script, *flags, **options):
    return host.run(script, "-q", "-p", agent, *flags, **options).stdout


@pytest.mark.parametrize("agent", FILES)
def test_one_sign_in_serves_every_project_and_nothing_else_is_shared(host, other, agent):
    run(host, agent, save(agent, {"claudeAiOauth": "token-1"}) + f"; touch {FILES[agent]}.more", check=True)
    seen = run(host, agent, f"cat {FILES[agent]}; ls {FILES[agent]}*", cwd=other, check=True)
    assert "token-1" in seen and ".more" not in seen
    assert not host.outside("sh", "-c", f"ls {FILES[agent]}").stdout


def test_an_agent_gets_only_its_own_sign_in(host):
    run(host, "codex", save("codex", {"tokens": "token-1"}), check=True)
    search = "grep -rl token-1 ~"
    assert "auth.json" in run(host, "codex", search)
    assert run(host, "pi", search) == host.run(search).stdout == ""


def test_a_refreshed_token_reaches_a_running_session(host, other):
    run(host, "codex", save("codex", {"tokens": "token-1"}), check=True)
    wait = f"touch started; until grep token-2 {FILES['codex']}; do sleep 0.1; done"
    limited = ("run", "-q", "--timeout", "60s", "-p", "codex", "sh", "-c")
    with host.start(*limited, wait, cwd=other) as waiting:
        eventually((other / "started").exists)
        with host.start(*limited, save("codex", {"tokens": "token-2"}) + "; cat") as refreshing:
            assert "token-2" in waiting.communicate()[0]
            assert refreshing.poll() is None


def test_signing_out_reaches_every_project_but_a_fresh_home_signs_nobody_out(host, other):
    show = f"cat {FILES['codex']}"
    run(host, "codex", save("codex", {"tokens": "token-1"}), check=True)
    assert "token-1" in run(host, "codex", show, "--fresh-home")
    assert "token-1" in run(host, "codex", show, cwd=other)
    run(host, "codex", f"rm {FILES['codex']}", check=True)
    assert run(host, "codex", show, cwd=other) == ""


def test_an_entry_that_runs_a_command_stays_in_its_project(host, other):
    run(host, "pi", save("pi", {"anthropic": {"key": "token-1"}, "openai": {"key": "!touch x"}}), check=True)
    assert "!touch" in run(host, "pi", f"cat {FILES['pi']}")
    assert json.loads(run(host, "pi", f"cat {FILES['pi']}", cwd=other)) == {"anthropic": {"key": "token-1"}}


@pytest.mark.parametrize("plant", ["ln -s SECRET FILE", "mkfifo FILE", "echo 'not json' > FILE"])
def test_a_planted_sign_in_is_never_shared(host, other, plant):
    secret = write(host.home / "secret.json", '{"tokens": "canary"}')
    run(host, "codex", save("codex", {"tokens": "token-1"}), check=True)
    script = f"rm FILE; {plant}".replace("SECRET", str(secret)).replace("FILE", FILES["codex"])
    run(host, "codex", script, check=True)
    for project in (other, host.project):
        assert json.loads(run(host, "codex", f"cat {FILES['codex']}", cwd=project)) == {"tokens": "token-1"}
    assert secret.read_text() == '{"tokens": "canary"}'


def test_two_sessions_that_refresh_different_entries_both_keep_theirs(host):
    agent, folders = {"name": "mine", "sign_in": {"file": "auth.json"}}, Folders.of(host.env)
    files = [write(host.root / name / "auth.json", '{"a": 1, "b": 1}') for name in ("one", "two")]
    sessions = [
        SignInMerger(agent, folders, PrivateHome(str(file.parent)), f"{file.parent}.json") for file in files
    ]
    for session in sessions:
        session.merge(starting=True)
    files[0].write_text('{"a": 22, "b": 1}')
    files[1].write_text('{"a": 1, "b": 33}')
    for session in sessions * 2:
        session.merge()
    assert shared_entries(agent, folders) == {"a": 22, "b": 33}
    assert [json.loads(file.read_text()) for file in files] == [{"a": 22, "b": 33}] * 2


def test_only_the_entries_that_the_profile_lists_are_shared(host, other):
    run(host, "claude", save("claude", {"claudeAiOauth": "token-1", "mcpOAuth": "token-2"}), check=True)
    show = f"cat {FILES['claude']}"
    assert json.loads(run(host, "claude", show, cwd=other)) == {"claudeAiOauth": "token-1"}
    assert "token-2" in run(host, "claude", show)
