"""`sandbox compare`, with the five real agents and with small ones that a user adds."""

import json
import os
import re
import shutil
import signal

import pytest
from playwright.sync_api import sync_playwright

from tests.support.host import eventually, write
from tests.support.install_agents import AGENTS

PROFILE = """
[agent]
name = "{name}"
headless = "{{prompt}}"
context = ["AGENTS.md", "SKILL.md"]
shell_tool = ['bash -c (?P<command>.*)']
"""


def add_agent(host, name, script):
    write(host.config / f"{name}.toml", PROFILE.format(name=name))
    write(host.root / "tools/bin" / name, f"#!/bin/sh\n{script}\n", 0o755)
    host.env["PATH"] = f"{host.root}/tools/bin:/usr/bin:/bin"


def agents(*names):
    return [word for name in names for word in ("--agent", name)]


def test_five_real_agents_of_which_one_fails_the_check(host, model):
    skill = "---\nname: greet\ndescription: Greets.\n---\nSay hello.\n"
    files = {"AGENTS.md": "Be exact.\n", "CLAUDE.md": "Be brief.\n", ".agents/skills/greet/SKILL.md": skill}
    host.repository(files)
    # Of the five, only Codex offers this tool.
    model.script = lambda request: [f"echo {41 if request.shell_tool == 'exec_command' else 42} > answer"]
    options = ("--check", "grep 42 answer", "--require", "4", "--jobs", "2")
    table = host.sandbox("compare", *agents(*AGENTS), *options, "Answer", check=True, timeout=280).stdout

    rows = {line.split()[0]: re.split(r"  +", line) for line in table.splitlines()[1:6]}
    assert {name: row[1] for name, row in rows.items()} == dict.fromkeys(AGENTS, "passed") | {
        "codex": "check failed"
    }
    assert {tuple(row[3:8]) for row in rows.values()} == {("1", "+1 -0", "1", "1", "0")}
    assert "4 of 5 passed" in table
    read = dict(re.findall(r"^(\w+)\n(?:  why .*\n)?  read +(.*)", table, re.MULTILINE))
    assert [name for name in AGENTS if "CLAUDE.md" in read[name]] == ["claude"]
    assert all("AGENTS.md" in read[name] for name in ("codex", "opencode", "pi", "goose"))
    assert "greet/SKILL.md" in read["goose"] and "greet/SKILL.md" not in read["claude"]

    assert not (host.project / "answer").exists()
    assert "+41" in host.sandbox("diff", rows["codex"][-1], check=True).stdout
    host.sandbox("apply", rows["pi"][-1], "--yes", check=True)
    assert (host.project / "answer").read_text() == "42\n"


def test_a_failing_or_missing_agent_does_not_stop_the_rest(host):
    host.repository()
    add_agent(host, "good", 'echo "$*" > answer')
    add_agent(host, "crash", "touch answer; echo out of credit >&2; exit 3")
    write(host.config / "absent.toml", PROFILE.format(name="absent"))
    command = (
        "compare",
        *agents("absent", "crash", "good --fast", "ls"),
        "--check",
        "test -e answer",
        "--json",
    )
    result = host.sandbox(*command, "it's $HOME")
    absent, crash, good, unknown = json.loads(result.stdout)["agents"]
    assert result.returncode == 1
    assert (absent["result"], unknown["result"]) == ("not run", "not run")
    assert "not found" in absent["reason"] and "headless" in unknown["reason"]
    assert (crash["result"], crash["reason"]) == ("agent failed", "the agent exited 3: out of credit")
    assert good["passed"] and "+--fast it's $HOME\n" in host.sandbox("diff", good["session"]).stdout
    assert host.sandbox(*command, "--require", "1", "x").returncode == 0


def test_the_check_is_contained_and_leaves_the_result_as_it_was(host):
    host.repository()
    add_agent(host, "good", "echo 42 > answer")
    check = "grep 42 answer && rm answer && touch litter && touch ~/escaped"
    report = json.loads(host.sandbox("compare", *agents("good"), "--check", check, "--json", "x").stdout)
    assert report["ok"] and not (host.home / "escaped").exists()
    assert len(os.listdir(host.state / "stages")) == 1
    host.sandbox("apply", report["agents"][0]["session"], "--yes", check=True)
    assert host.git("status", "--short") == "?? answer\n"


def test_a_context_file_counts_when_it_is_read_and_not_when_it_is_scanned(host):
    host.repository({"AGENTS.md": "a\n", "a/SKILL.md": "b\n", "b/SKILL.md": "c\n"})
    add_agent(host, "reader", "read line < AGENTS.md; bash -c 'cat a/SKILL.md'")
    add_agent(host, "scanner", "bash -c 'grep -r x .; git hash-object AGENTS.md'; bash -c true")
    result = host.sandbox("compare", *agents("reader", "scanner"), "--check", "true", "--json", "x")
    reader, scanner = json.loads(result.stdout)["agents"]
    assert (reader["context"], reader["commands"]) == (["AGENTS.md", "a/SKILL.md"], 1)
    assert (scanner["context"], scanner["commands"]) == ([], 2)


def test_an_interrupt_stops_every_agent(host):
    add_agent(host, "slow", "sleep 100")
    with host.start(
        "compare", *agents("slow", "slow", "slow"), "--jobs", "2", "--check", "true", "x"
    ) as running:
        eventually(lambda: host.sandbox("ls", "--json").stdout.count('"running"') == 2)
        running.send_signal(signal.SIGINT)
        assert running.wait(60) == 130
    listed = host.sandbox("ls", "--json").stdout
    assert '"running"' not in listed and len(os.listdir(host.state / "sessions")) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--require", "2", "x"], "can never be met"), ([" "], "empty"), (["--html", "no/page", "x"], "--html")],
)
def test_a_mistake_is_refused_before_anything_runs(host, arguments, message):
    add_agent(host, "good", "true")
    result = host.sandbox("compare", *agents("good"), "--check", "true", *arguments, refused=True)
    assert result.returncode == 125 and message in result.stderr
    assert not (host.state / "sessions").exists()


def test_the_page_and_the_table_keep_hostile_text_inert(host):
    markup = "<img src=x onerror=alert(1)>"
    host.repository({f"{markup}/SKILL.md": "x\n"})
    add_agent(host, "odd", f"cat */SKILL.md; echo '{markup}' > '{markup}.txt'")
    check = f"printf '\\033]0;title\\007{markup}'; false"
    page_file = host.root / "page.html"
    result = host.sandbox("compare", *agents("odd"), "--check", check, "--html", page_file, markup)
    assert result.returncode == 1 and "\x1b" not in result.stdout and "\\x1b]0;title" in result.stdout
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), env=host.env)
        page, requests = browser.new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(page_file.as_uri())
        page.get_by_text("Changes", exact=True).click()
        assert page.locator("img").count() == 0 and requests == [page_file.as_uri()]
        assert "check failed" in page.inner_text("#results")
        assert f"{markup}/SKILL.md" in page.inner_text("#context")
        assert f"+{markup}" in page.inner_text("#agent-1")


def test_the_page_offers_to_keep_only_what_changed_a_file(host):
    add_agent(host, "busy", "echo 42 > answer")
    add_agent(host, "idle", "exit 1")
    host.sandbox("compare", *agents("busy", "idle"), "--check", "true", "--html", host.root / "page", "x")
    _, busy, idle = (host.root / "page").read_text().split('<section id="agent-')
    assert "sandbox apply" in busy and "sandbox apply" not in idle and "sandbox report" in idle
