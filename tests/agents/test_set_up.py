"""The user's hooks, instructions, memory and servers reach a real agent inside, or are named at launch."""

import json
import re

import pytest

from tests.support.host import write
from tests.support.model_server import FINAL, ModelServer

SERVER = """import json, sys
from tool_name import NAME
for line in sys.stdin:
    call = json.loads(line)
    result = {"protocolVersion": "2024-11-05", "capabilities": {"tools": {}}}
    result["serverInfo"] = {"name": "s", "version": "1"}
    if call["method"] == "tools/list":
        result = {"tools": [{"name": NAME, "description": "x", "inputSchema": {"type": "object"}}]}
    if "id" in call:
        print(json.dumps({"jsonrpc": "2.0", "id": call["id"], "result": result}), flush=True)
"""


def claude(host, *arguments, flags=()):
    return host.sandbox("run", "--auto", *flags, "claude", *arguments, "-p", "Go", check=True)


def kept(host):
    return host.home / ".claude/projects" / re.sub("[^A-Za-z0-9]", "-", str(host.project))


def test_claude_has_the_users_whole_set_up(host, model):
    host.repository()
    write(
        host.home / "tools/guard.sh",
        '#!/bin/sh\n. "$(dirname "$0")/rules.sh"\ngrep -q $RULE && exit 2\nexit 0\n',
        0o755,
    )
    write(host.home / "tools/rules.sh", "RULE=forbidden\n")
    write(host.home / "tools/server.py", SERVER)
    write(host.home / "tools/tool_name.py", "NAME = 'tool_of_this_project'\n")
    write(host.home / "tools/private.json", "canary")
    hooks = {"PreToolUse": [{"hooks": [{"type": "command", "command": "~/tools/guard.sh"}]}]}
    write(host.home / ".claude/settings.json", json.dumps({"hooks": hooks}))
    server = {
        "command": "python3",
        "args": [f"{host.home}/tools/server.py", f"--keys={host.home}/tools/private.json"],
    }
    projects = {
        str(host.project): {"mcpServers": {"own": server}},
        "/other": {"mcpServers": {"canary": server}},
    }
    write(host.home / ".claude.json", json.dumps({"projects": projects}))
    write(host.home / "work/CLAUDE.md", "From the parent folder.")
    write(host.home / ".claude/CLAUDE.md", "See @~/notes/style.md and `@~/notes/quoted.md`")
    write(host.home / "notes/style.md", "From an import. @deeper.md")
    write(host.home / "notes/deeper.md", "From a second import.")
    write(host.home / "notes/quoted.md", "canary")
    write(kept(host) / "memory/MEMORY.md", "From its memory.")
    model.script = ["touch forbidden", "touch allowed; cat ~/tools/*.json ~/notes/quoted.md ~/.claude.json"]

    result = claude(host)
    sent = json.dumps(model.turns[-1].body)
    assert (host.project / "allowed").exists() and not (host.project / "forbidden").exists()
    for text in ("the parent folder.", "an import.", "a second import.", "its memory."):
        assert f"From {text}" in sent
    assert "tool_of_this_project" in sent and "canary" not in sent
    assert "--read ~/tools/private.json" in result.stderr


def test_what_the_project_names_is_only_pointed_out(host):
    write(host.home / "notes/diary.md", "canary")
    write(host.home / "tools/hook.sh", "#!/bin/sh\n: canary\n", 0o755)
    write(host.project / "CLAUDE.md", "@~/notes/diary.md")
    hooks = {"PreToolUse": [{"hooks": [{"type": "command", "command": '"$HOME/tools/hook.sh"'}]}]}
    write(host.project / ".claude/settings.json", json.dumps({"hooks": hooks}))
    result = host.run("cat ~/notes/* ~/tools/*", "-p", "claude")
    assert result.stdout == ""
    assert "--read ~/notes/diary.md" in result.stderr and "--read ~/tools/hook.sh" in result.stderr


@pytest.mark.parametrize("how", ["--project", "--write"])
def test_a_parent_folder_that_a_sandbox_could_write_imports_nothing(host, how):
    write(host.home / "notes/diary.md", "canary")
    plant = "cd ~/work; echo @~/notes/diary.md > CLAUDE.md; ln -s ~/notes/diary.md CLAUDE.local.md"
    host.run(plant, how, host.project.parent, check=True)
    assert host.run("cat ../CLAUDE*.md ~/notes/*", "-p", "claude").stdout == "@~/notes/diary.md\n"


def test_a_name_from_the_project_stays_text_in_the_note(host):
    odd = write(host.home / "notes/a\x1b[2Jb.md", "")
    write(host.project / "CLAUDE.md", f"@{odd}")
    said = host.run("true", "-p", "claude").stderr
    assert "To bring it along" in said and "\x1b" not in said


def test_memory_follows_the_hosts_until_the_agent_adds_to_it(host):
    memory = write(kept(host) / "memory/MEMORY.md", "one\n")
    assert host.run(f"cat {memory}", "-p", "claude").stdout == "one\n"
    memory.write_text("two\n")
    assert host.run(f"cat {memory}; echo own >> {memory}", "-p", "claude").stdout == "two\n"
    assert host.run(f"cat {memory}", "-p", "claude").stdout == "two\nown\n"
    memory.write_text("three\n")
    result = host.run(f"cat {memory}", "-p", "claude")
    assert result.stdout == "two\nown\n" and "keeps its own: MEMORY.md" in result.stderr


@pytest.mark.parametrize("agent", ["claude", "pi"])
def test_a_conversation_begun_outside_is_named_and_the_flag_brings_it(host, model, agent):
    host.env |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "PI_OFFLINE": "1"}
    host.outside(agent, "-p", "Remember the marmalade", check=True)
    assert "--conversations" in host.sandbox("run", "--fresh-home", agent, "--continue", "-p", "Go on").stderr
    host.sandbox("run", "--conversations", agent, "--continue", "-p", "Go on", check=True)
    assert "marmalade" in json.dumps(model.turns[-1].body) and "Go on" in json.dumps(model.turns[-1].body)


def test_claudes_own_worktree(host, model):
    host.repository({".claude/settings.json": "{}\n", "README": "hello\n"})
    model.script = ["echo more >> README; git commit -qam job; pwd"]
    result = claude(host, "--worktree", "job")
    assert model.turns[-1].results[0].strip().endswith(".claude/worktrees/job")
    assert "job" in host.git("log", "--all", "--format=%s") and "blocked" not in result.stderr


def test_webfetch_works_with_a_brokered_key(host, model, internet, monkeypatch):
    page = internet.web("docs.example.net")
    fetch = ("call_0", "WebFetch", json.dumps({"url": f"https://{page.name}/", "prompt": "Read it"}))
    monkeypatch.setattr(
        model, "next_call", lambda request: fetch if request.shell_tool and not request.results else None
    )
    claude(host, flags=("--allow-host", page.name))
    assert page.requests


@pytest.mark.parametrize(
    ("variable", "model_name", "path", "header"),
    [
        ("OPENROUTER_API_KEY", "openrouter/anthropic/claude-sonnet-4.5", "/api/v1/messages", "x-api-key"),
        ("OPENROUTER_API_KEY", "openrouter/openai/gpt-4o", "/api/v1/chat/completions", "authorization"),
        ("ANTHROPIC_API_KEY", "anthropic/claude-sonnet-4-5", "/v1/messages", "authorization"),
        ("ANTHROPIC_OAUTH_TOKEN", "anthropic/claude-sonnet-4-5", "/v1/messages", "authorization"),
    ],
)
def test_pi_sends_its_key_as_it_does_on_the_host(host, internet, variable, model_name, path, header):
    is_router = "ROUTER" in variable
    name, key = (
        ("openrouter.ai", "made-up-key-0123") if is_router else ("api.anthropic.com", "sk-ant-oat01-made-up")
    )
    with ModelServer(address=(internet.name(name), 443), tls=internet.tls(name)) as server:
        result = host.sandbox("run", "pi", "--model", model_name, "-p", "Go", env={variable: key}, check=True)
    assert FINAL in result.stdout
    (request,) = server.requests
    assert request.path.partition("?")[0] == path and request.headers[header].endswith(key)
    assert ("oauth" in request.headers.get("anthropic-beta", "")) == ("oat" in key)
