"""Checkpoints and notices for an agent of the user's own. Here that is a shell script."""

import json
import re
from pathlib import Path

import pytest

from sandbox.core.guards.marking import labels
from sandbox.core.guards.marking.door import LONGEST_EVENT, LONGEST_NOTICE, PendingNotices, parse_event
from tests.support.checkpoints import marked, tell_agent
from tests.support.host import write

MANUAL = (Path(__file__).parents[2] / "docs/agents/profiles.md").read_text()
SAY = "say() { printf '%s\\n' \"$2\" | /run/sandbox/hook $1; }\n"


@pytest.fixture
def robo(host):
    """Installs the manual's agent with its hooks. The script is its program."""
    hooks = re.search(r"## Checkpoints\n.*?```toml\n(.*?)```", MANUAL, re.DOTALL)[1]
    agent = "[agent]\nname = 'robo'\nshell_tool = ['sh -c (?P<command>.*)']\n"
    write(host.config / "robo.toml", f"{agent}housekeeping = ['sh -c uname']\nfeeds_helpers = true\n{hooks}")
    host.env["PATH"] += f":{host.root}/tools/bin"
    return lambda script: write(host.root / "tools/bin/robo", f"#!/bin/sh\n{SAY}{script}\n", 0o755)


def test_only_the_users_prompts_and_the_models_commands_are_marked(host, robo):
    robo("""
        say prompt '{"text": "first"}'
        sh -c uname
        echo request | sh -c 'read server'
        sh -c 'sh -c true; echo {} | /run/sandbox/hook prompt; /run/sandbox/door prompt {}; true'
        say prompt '{"text": "from a sub-agent", "parent": 1}'
        say prompt '{"text": "<job-ended> make"}'
        say tool '{"text": "no prompt"}'
        say undeclared '{"text": "no prompt"}'
    """)
    host.sandbox("run", "robo", check=True)
    (prompt, (kind, label)) = marked(host)
    assert prompt == ("prompt", "first") and kind == "command" and label.startswith("sh -c true; echo")


def test_a_label_is_redacted_and_short_whatever_the_hook_says(host, robo):
    secret = "made-up-secret-value"
    texts = [
        f"use {secret} at https://me:word@example.com",
        "x" * 490 + secret,
        "é" * 40_000,
        "\ud800\0\x1b[2J",
    ]
    events = [*(json.dumps({"text": text}) for text in texts), "not JSON", '{"text": 1}', "[" * 5000]
    write(host.project / "events", "\n".join(events) + "\n")
    robo('while read -r event; do say prompt "$event"; done < events')
    host.sandbox("run", "robo", env={"SERVICE_TOKEN": secret}, check=True)
    found = [label for _, label in marked(host)]
    assert found[0] == "use [redacted SERVICE_TOKEN] at https://me:[redacted]@example.com"
    assert found[2].startswith("é" * 400) and max(map(len, found)) <= 500
    assert found[3:] == ["\ufffd\0\x1b[2J", "", "", ""]
    assert not host.outside("grep", "-rl", secret[:7], host.state / "sessions").stdout


def test_the_model_is_told_once_and_a_sub_agent_or_a_command_does_not_take_the_notice(host, robo):
    robo("""
        say prompt {}; echo ready; read go
        say tool '{"parent": 1}'; sh -c 'echo {} | /run/sandbox/hook tool' </dev/null
        echo now; say tool {}; say prompt {}
    """)
    with host.start("run", "robo") as session:
        assert session.stdout.readline() == "ready\n"
        tell_agent(host, 'first "one"')
        tell_agent(host, "second\x1b")
        printed, _ = session.communicate("\n")
    assert json.loads(printed.removeprefix("now\n")) == {"context": 'first "one"\n\nsecond\\x1b'}


def test_an_agent_that_is_started_from_a_plain_shell_is_marked_too(host, robo):
    robo("""say prompt '{"text": "first"}'; sh -c 'touch a'""")
    host.sandbox("run", "-p", "robo", "sh", input="sh -c true\necho | robo\n", check=True)
    commands = [("command", "sh -c true"), ("command", "robo")]
    assert marked(host) == [*commands, ("prompt", "first"), ("command", "touch a")]


def test_the_hook_needs_no_rule_but_a_deny_of_everything_else_holds(host, robo):
    write(host.project / "hook", "#!/bin/sh\necho imitated\n", 0o755)
    robo("""say prompt '{"text": "first"}'; ./hook prompt; /bin/sh -c '/run/sandbox/hook prompt; true'""")
    with (host.config / "robo.toml").open("a") as profile:
        profile.write("[commands]\ninherit = false\ndefault = 'deny'\n")
    assert host.sandbox("run", "robo").stdout == ""
    assert marked(host) == [("prompt", "first")]
    assert len(host.events(action="exec", outcome="blocked")) == 2


@pytest.mark.parametrize(
    "flags", [["--observe", "light"], ["-p", "unguarded", "--observe", "basic"]], ids=str
)
def test_where_no_versions_are_kept_the_hook_does_nothing(host, robo, flags):
    robo("say prompt {} && sh -c 'echo ran'")
    result = host.sandbox("run", "-q", *flags, "robo", check=True)
    assert result.stdout == "ran\n" and "door" not in result.stderr and marked(host) == []
    assert "keeps no versions" in host.sandbox("explain", *flags, "robo").stdout


def test_a_flood_of_prompts_is_bounded_and_recorded(host, robo):
    robo("i=0; while [ $((i += 1)) -le 250 ]; do /run/sandbox/hook prompt </dev/null; done; sh -c true")
    host.sandbox("run", "robo", check=True)
    *prompts, last = marked(host)
    assert 100 <= len(prompts) < 250 and last == ("command", "true")
    gaps = [event["missed"] for event in host.events(action="gap")]
    assert gaps.count("checkpoints for prompts, beyond 100 at once and 1 a second") == 1


def test_a_flood_of_commands_is_bounded_until_it_ends(monkeypatch):
    class Log:
        def checkpoint(self, kind, label):
            return 1

    now, gaps = [0], []
    monkeypatch.setattr(labels, "monotonic", lambda: now[0])
    log = labels.BoundedLog(Log(), gaps.append)
    for seconds, made, said in [(0, 5000, 1), (2, 200, 1), (1000, 5000, 2)]:
        now[0] = seconds
        assert (sum(log.mark("command", "true") for _ in range(6000)), len(gaps)) == (made, said)


@pytest.mark.parametrize("character", ["x", "é", '"', "😀"])
def test_an_event_that_was_cut_anywhere_in_its_prompt_still_gives_the_start(character):
    event = json.dumps({"text": character * LONGEST_EVENT})
    for length in range(LONGEST_EVENT - 13, LONGEST_EVENT):
        assert parse_event(event[:length])["text"].startswith(character * 1000)


def test_long_notices_lose_details_before_they_lose_their_first_lines():
    notices = PendingNotices()
    for number in range(3):
        notices.add("\n".join([f"rewind {number}", *["😀" * 1000] * 300]))
    assert len(json.dumps(text := notices.text())) <= LONGEST_NOTICE
    assert all(f"rewind {number}" in text for number in range(3)) and "left out" in text


def test_explain_shows_what_a_profile_adds(host, robo):
    robo("")
    printed = host.sandbox("explain", "robo", check=True).stdout
    for words in ("~/.robo/hooks.json", "/run/sandbox/hook tool", "each prompt", "told of a rewind  (hook: "):
        assert words in printed


@pytest.mark.parametrize(
    "line", ["reply = 'no place for it'", "reply = '{notice}{notice}'", "promt = 'text'"]
)
def test_a_mistake_in_a_hook_is_one_clear_error(host, line):
    write(host.config / "robo.toml", f"[agent]\nname = 'robo'\n[agent.hooks.start]\n{line}\n")
    errors = host.sandbox("explain", "robo", refused=True).stderr
    assert "robo.toml" in errors and line.split()[0] in errors and errors.count("\n") == 1
