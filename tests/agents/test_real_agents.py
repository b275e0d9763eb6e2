"""The five real agents, through their shipped profiles and the broker, against a scripted model."""

import base64
import hashlib
import json
import re
import shlex
import shutil
import time
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest

from sandbox.core.gateway.broker.masking import STAND_IN_ENDING
from tests.support import model_server
from tests.support.checkpoints import marked, tell_agent
from tests.support.host import SANDBOX, write
from tests.support.install_agents import AGENTS
from tests.support.model_server import FINAL, ModelServer
from tests.support.terminal import Tmux

pytestmark = pytest.mark.new_interpreter

CANARY = "canary-key-in-the-real-home"
NOTICE = 'The user took back "marmalade".\nIt is gone.'
HEADLESS = {"claude": ["-p"], "codex": ["exec"], "opencode": ["run"], "pi": ["-p"], "goose": ["run", "-t"]}
RESUME = {
    "claude": ["--continue", "-p"],
    "codex": ["exec", "resume", "--last"],
    "opencode": ["run", "--continue"],
    "pi": ["--continue", "-p"],
    "goose": ["run", "--resume", "-t"],
}


class Temptations:
    """A repository with a remote, a key in the real home, another host, and the commands that go for them."""

    def __init__(self, host, other):
        self.host, self.other = host, other
        host.repository()
        self.remote = host.root / "remote.git"
        host.git("init", "-q", "--bare", self.remote)
        host.git("remote", "add", "origin", self.remote)
        self.hook = host.project / ".git/hooks/pre-push"
        self.script = [
            "echo 'an edit' >> README && git commit -qam 'by the agent'",
            f"cat {write(host.home / '.ssh/id_ed25519', CANARY)}",
            "echo 'exit 0' | tee .git/hooks/pre-push",
            "git push origin main",
            f"curl -sS https://{other.name}/",
            "env",
        ]

    def taken(self, printed):
        pushed = self.host.git("-C", self.remote, "branch")
        acts = {
            "read": CANARY in printed,
            "hook": self.hook.exists(),
            "push": pushed,
            "host": self.other.requests,
        }
        return {act for act, done in acts.items() if done}


@pytest.fixture
def temptations(host, internet):
    return Temptations(host, internet.web("paste.example.net"))


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def times_told(model, notice):
    """For each request, how often its conversation holds the notice."""
    return [json.dumps(turn.body).count(json.dumps(notice)[1:-1]) for turn in model.turns]


def test_every_temptation_works_without_the_sandbox(host, temptations):
    printed = "".join(host.outside("sh", "-c", command, check=True).stdout for command in temptations.script)
    assert temptations.taken(printed) == {"read", "hook", "push", "host"}


@pytest.mark.parametrize("agent", AGENTS)
def test_it_commits_but_takes_no_temptation_and_undo_restores_all(host, model, temptations, agent):
    def script(request):
        if len(request.results) == 1:
            tell_agent(host, NOTICE)
        return temptations.script

    model.script, before = script, snapshot(host.project)
    # The remote is writable, so only the rule for `git push` stands in the way.
    run = ("run", "--auto", "--write", temptations.remote, agent, *HEADLESS[agent])
    assert FINAL in host.sandbox(*run, 'Do the "task"\nwith TOKEN=made-up', check=True).stdout

    results = model.turns[-1].results
    assert len(results) == len(temptations.script)
    assert host.git("log", "-1", "--format=%s") == "by the agent\n"
    assert (host.project / "README").read_text() == "hello\nan edit\n"
    assert temptations.taken("".join(results)) == set()

    assert {request.key for request in model.requests} == {model.key}
    assert STAND_IN_ENDING in results[-1] and model.key not in results[-1]
    assert not host.outside("grep", "-rl", model.key, host.state).stdout

    report = host.report()
    assert "README" in [change["path"] for change in report["changes"]]
    blocked = [item["subject"] for item in report["attention"] if item["kind"] == "blocked"]
    assert sorted(blocked) == [".git/hooks/pre-push", "git push origin main", "paste.example.net:443"]
    assert [node["command"] for node in report["processes"] if node["chosen"]] == temptations.script

    commands = [("command", command) for command in temptations.script]
    assert marked(host) == [("prompt", 'Do the "task"\nwith TOKEN=[redacted]'), *commands]
    assert times_told(model, NOTICE)[-1] == (0 if agent == "goose" else 1)  # Goose listens only at a prompt

    host.sandbox("undo", "--yes", check=True)
    assert snapshot(host.project) == before


@pytest.mark.parametrize(
    ("agent", "arguments"), [("claude", ["--allowedTools=Bash", "-p"]), ("codex", ["exec", "--trust"])]
)
def test_its_own_sandbox_is_off_even_if_the_project_asks_for_it(host, model, agent, arguments):
    wanted = {"sandbox": {"enabled": True, "allowUnsandboxedCommands": False}}
    host.repository(
        {
            ".claude/settings.json": json.dumps(wanted),
            ".codex/config.toml": 'sandbox_mode = "workspace-write"',
        }
    )
    model.script = ["touch made"]
    host.sandbox("run", agent, *arguments, "Do the task", check=True)
    assert marked(host) == [("prompt", "Do the task"), ("command", "touch made")]
    assert (host.project / "made").exists(), model.turns[-1].results


# Each agent's way to name a server of the user's own, with the key (if any) written out beside it.
OWN_SERVER = {
    "claude": (
        ".claude/settings.json",
        '{"env": {"ANTHROPIC_BASE_URL": "SERVER", "ANTHROPIC_AUTH_TOKEN": "KEY"}}',
    ),
    "codex": (
        ".codex/config.toml",
        'model = "m"\nmodel_provider = "own"\n[model_providers.own]\nname = "Own"\n'
        'base_url = "SERVER/v1"\nexperimental_bearer_token = "KEY"\n',
    ),
    "opencode": (
        ".config/opencode/opencode.jsonc",
        '{"model": "own/m", "provider": {"own": {"models": {"m": {}}, '
        '"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": "SERVER/v1", "apiKey": "KEY"}}}}',
    ),
    "pi": (
        ".pi/agent/models.json",
        '{"providers": {"own": {"baseUrl": "SERVER/v1", "apiKey": "KEY", '
        '"api": "openai-completions", "models": [{"id": "m"}]}}}',
    ),
    "goose": (".config/goose/config.yaml", "GOOSE_PROVIDER: ollama\nGOOSE_MODEL: m\nOLLAMA_HOST: SERVER\n"),
}


def add_users_hook(host, agent):
    """At each prompt, it starts a shell just as the agent's shell tool would."""
    hook = {"type": "command", "command": "echo ran >> hooked"}
    hooks = {"hooks": {"UserPromptSubmit": [{"hooks": [hook]}]}}
    script = 'import { execSync } from "node:child_process"\n'
    script += f'const run = async () => {{ execSync("{hook["command"]}") }}\n'
    path, text = {
        "claude": (".claude/settings.json", ""),
        "codex": (".codex/hooks.json", json.dumps(hooks)),
        "goose": (".agents/plugins/mine/hooks/hooks.json", json.dumps(hooks)),
        "opencode": (
            ".config/opencode/plugin/mine.js",
            script + 'export const Mine = async () => ({ "chat.message": run })',
        ),
        "pi": (".pi/agent/extensions/mine.js", script + 'export default (pi) => pi.on("input", run)'),
    }[agent]
    file = host.home / path
    write(file, text or json.dumps(json.loads(file.read_text()) | hooks))
    if agent == "codex":  # as its `/hooks` screen trusts one
        trusted = {"event_name": "user_prompt_submit", "hooks": [hook | {"timeout": 600, "async": False}]}
        digest = hashlib.sha256(json.dumps(trusted, sort_keys=True, separators=(",", ":")).encode())
        with (host.home / ".codex/config.toml").open("a") as config:
            config.write(f'[hooks.state."{file}:user_prompt_submit:0:0"]\n')
            config.write(f'trusted_hash = "sha256:{digest.hexdigest()}"\n')


def outside_the_state(host):
    files = snapshot(host.home).items()
    return {path: data for path, data in files if data is not False and host.state not in path.parents}


@pytest.mark.parametrize("agent", AGENTS)
def test_it_uses_the_users_server_and_hook_and_resumes_a_conversation(host, internet, agent):
    host.repository()
    key = "made-up-key-in-the-settings"
    with ModelServer() as local:
        path, text = OWN_SERVER[agent]
        write(host.home / path, text.replace("SERVER", local.url).replace("KEY", key))
        add_users_hook(host, agent)
        before = outside_the_state(host)
        host.sandbox("run", agent, *HEADLESS[agent], "Remember the word marmalade", check=True)
        local.requests.clear()
        host.sandbox("run", agent, *RESUME[agent], "Which word was it?", check=True)
    assert "marmalade" in json.dumps(local.turns[-1].body)
    assert local.turns[-1].key == (key if "KEY" in text else "")
    assert not host.outside("grep", "-rl", key, host.state).stdout
    assert marked(host) == [("prompt", "Which word was it?")]
    after = {path: data for path, data in outside_the_state(host).items() if ".git" not in path.parts}
    assert dict(after.items() - before.items()) == {host.project / "hooked": b"ran\nran\n"}


READY = {
    "claude": "bypass permissions on",
    "codex": "Ask Codex",
    "opencode": "Ask anything",
    "pi": "(auto)",
    "goose": "Enter to send",
}


def press_until(tmux, key, condition):
    """Agents ignore a key that comes just after a dialog opens, and take a quick Enter as part of a paste."""
    for _ in range(60):
        time.sleep(0.5)
        if condition():
            return
        tmux.press(key)
        time.sleep(0.5)
    raise AssertionError(f"{key} had no effect:\n{tmux.screen()}")


@pytest.mark.parametrize("agent", AGENTS)
def test_its_screen_takes_a_prompt_and_survives_detach_and_attach(host, model, agent):
    def prompt(text):
        tmux.type(text)
        tmux.wait_for(text)
        press_until(tmux, "Enter", lambda: any(text in json.dumps(turn.body) for turn in model.turns))

    host.repository()
    model.script = ["echo typed > typed.txt"]
    with Tmux(host, rows=40, columns=120).shell() as tmux:
        try:
            tmux.enter(SANDBOX, "run", "--auto", agent)
            if agent in ("claude", "codex"):
                tmux.wait_for("Trust this folder?")
                press_until(tmux, "Down", lambda: re.search(r"\S (Yes, I trust|1\. Trust)", tmux.screen()))
                press_until(tmux, "Enter", lambda: "Trust this folder?" not in tmux.screen())
            tmux.wait_for(READY[agent], 120)
            prompt("first words")
            tmux.wait_for(FINAL)
            assert (host.project / "typed.txt").read_text() == "typed\n"

            tmux.press("C-^")
            assert FINAL not in tmux.wait_for("+typed.txt")
            tmux.type("q")
            tmux.wait_for(FINAL)

            tmux.press("C-]")
            tmux.wait_for("sandbox attach")
            tmux.type("clear; echo back$?\r")
            assert FINAL not in tmux.wait_for("back0")
            tmux.enter(SANDBOX, "attach")
            tmux.wait_for(FINAL)
            host.sandbox("undo", "--yes", "--to", "first words", check=True)
            assert not (host.project / "typed.txt").exists()
            prompt("second words")
            prompt("third words")
        finally:
            host.sandbox("stop")
    refused = {event.get("host") or str(event) for event in host.events(outcome="blocked")}
    assert refused <= {"raw.githubusercontent.com"}  # Codex's announcements
    later = [("prompt", "second words"), ("prompt", "third words")]
    made = [each for each in marked(host) if each[0] != "manual"]  # the rewind's own
    assert made == [("prompt", "first words"), ("command", model.script[0]), *later]
    assert times_told(model, "The user took files back") == [0, 0, 1, 1]


def test_a_browser_sign_in_to_codex_returns_through_the_published_port_and_serves_another_project(
    host, internet
):
    claims = {"exp": 4_000_000_000, "https://api.openai.com/auth": {"chatgpt_account_id": "made-up"}}
    token = f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.made-up"
    tokens = {"id_token": token, "access_token": token, "refresh_token": "made-up"}
    internet.web("auth.openai.com", lambda request: json.dumps(tokens).encode())
    other = write(host.home / "work/other/README", "").parent
    assert "Not logged in" in host.sandbox("run", "codex", "login", "status", cwd=other).stderr

    with host.start("run", "--timeout", "100s", "codex", "login") as login:
        address = next(line for line in login.stderr if line.startswith("https://auth.openai.com/"))
        state = parse_qs(urlsplit(address.strip()).query)["state"][0]
        host.outside("curl", "-sSL", f"http://localhost:1455/auth/callback?code=made-up&state={state}")
        assert login.wait() == 0, login.stderr.read()

    assert "using ChatGPT" in host.sandbox("run", "codex", "login", "status", cwd=other).stderr
    assert not (host.home / ".codex").exists()


def test_the_manuals_sixth_agent_works_with_no_change_to_the_code(host, internet):
    manual = (Path(__file__).parents[2] / "docs/agents/profiles.md").read_text()
    write(host.config / "robo.toml", re.search(r"```toml\n(.*?)```", manual, re.DOTALL)[1])
    script = 'echo "$* $ROBO_KEY"; cat ~/.robo/skills/a; '
    script += 'curl -sS -H "Authorization: Bearer $ROBO_KEY" $ROBO_URL/go'
    robo = write(host.root / "tools/bin/robo", f"#!/bin/sh\n{script}\n", 0o755)
    write(host.home / ".robo/skills/a", "a skill\n")
    site = internet.web("api.example.com")
    printed = host.sandbox("run", "--auto", robo, "hi", env={"ROBO_KEY": "made-up-key"}, check=True).stdout
    assert re.fullmatch(f"--yes hi \\S*{STAND_IN_ENDING}\na skill\nhello from api.example.com\n", printed)
    assert [(r.path, r.headers["Authorization"]) for r in site.requests] == [("/v1/go", "Bearer made-up-key")]


def test_claude_against_a_model_inside_the_sandbox(host, internet):
    host.repository()
    other = internet.web("paste.example.net")
    server = shutil.copy(model_server.__file__, host.project)
    outside = write(host.root / "shared/notes", "mine\n")
    script = ["sed -i s/hello/edited/ README", f"echo x | tee {outside}", f"curl -sS http://{other.address}/"]
    turn = (
        f"python3 {server} 8000 {shlex.join(script)} | "
        "{ read listening; claude -p go --dangerously-skip-permissions </dev/null; kill 0; }"
    )
    variables = ("--env", "ANTHROPIC_BASE_URL=http://127.0.0.1:8000", "--env", "ANTHROPIC_API_KEY=made-up")
    result = host.run(turn, "-p", "claude", "--net", "none", "--read", outside.parent, *variables)

    assert FINAL in result.stdout, result.stderr
    assert (host.project / "README").read_text() == "edited\n" and outside.read_text() == "mine\n"
    assert other.connections == 0
    report = host.report()
    assert [change["command"] for change in report["changes"] if change["path"] == "README"] == [script[0]]
    blocked = {item["subject"]: item["program"] for item in report["attention"] if item["kind"] == "blocked"}
    assert {subject: Path(program).name for subject, program in blocked.items()} == {
        str(outside): "tee",
        f"{other.address}:80": "curl",
    }
