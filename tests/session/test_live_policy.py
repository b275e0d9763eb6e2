"""Grants, revocations and reloads in a running session."""

import pytest

from sandbox.core.errors import SandboxError
from tests.support.host import SANDBOX, eventually, write
from tests.support.sessions import events, start, status_of
from tests.support.terminal import Pty, Tmux

DENY_TOUCH = '[commands]\ndeny = ["touch"]\n'


def reload_after(session, edit):
    earlier = len(events(session, action="reload"))
    edit()
    return eventually(lambda: events(session, action="reload")[earlier:])[0]


def test_grant_and_revoke_change_a_running_session(host):
    with start(host, "sh", ask=False, ask_rules=["touch"]) as session:
        assert status_of(session, "touch a") == 126
        host.sandbox("grant", "--allow", "touch", check=True)
        assert status_of(session, "touch b") == 0
        host.sandbox("revoke", "--allow", "touch", check=True)
        assert status_of(session, "touch c") == 126
    assert [path.name for path in host.project.iterdir()] == ["b"]
    changes = [(e["action"], e["rule"]) for e in events(session, kind="policy") if "request" not in e]
    assert changes == [("grant", "touch"), ("revoke", "touch")]


def test_a_grant_releases_the_request_that_waits_for_it(host):
    with start(host, "touch x", ask_rules=["touch"]) as session:
        eventually(session.pending)
        session.grant(commands=["touch"])
        assert session.wait(60).status == 0


def test_a_change_that_cannot_work_says_why_and_changes_nothing(host):
    with start(host, "sh", ask=False, ask_rules=["touch"], deny=["rm"]) as session:
        for change, rules, reason in [
            (session.grant, {"commands": ["touch", "rm -r"]}, "deny rule 'rm'"),
            (session.grant, {"hosts": ["example.test"]}, "has no network"),
            (session.grant, {"hosts": ["http://x"]}, "is a URL"),
            (session.grant, {}, "nothing to grant"),
            (session.revoke, {"commands": ["mkdir"]}, "nothing to revoke"),
        ]:
            with pytest.raises(SandboxError, match=reason):
                change(**rules)
        assert status_of(session, "touch x") == 126


def test_a_reload_applies_with_no_restart_and_a_broken_edit_keeps_the_old_policy(host):
    config = host.config / "config.toml"
    with Pty(host, SANDBOX, "run", "sh") as terminal:
        terminal.type("touch before; echo status $?\r")
        terminal.expect("status 0")
        write(config, DENY_TOUCH)
        terminal.expect("sandbox: policy reloaded")
        terminal.type("touch after; echo status $?\r")
        terminal.expect("status 126")
        write(config, "[commands]\ndney = []\n")
        terminal.expect("the policy stays as it was")
        terminal.expect("commands.dney")
        terminal.type("touch after; exit\r")
        assert terminal.wait() == 126
    assert [path.name for path in host.project.iterdir()] == ["before"]
    assert [event["outcome"] for event in host.events(action="reload")] == ["done", "failed"]


def test_a_change_that_needs_a_restart_says_so_and_grants_outlast_a_reload(host):
    text = f'{DENY_TOUCH}[filesystem]\nhide = ["x"]\n[limits]\ntimeout = "1s"\n'
    with start(host, "sh", ask=False, ask_rules=["mkdir"]) as session:
        session.grant(commands=["mkdir"])
        reload = reload_after(session, lambda: write(host.config / "config.toml", text))
        assert reload["restart"] == ["filesystem.hide", "limits.timeout"]
        assert (status_of(session, "touch x"), status_of(session, "mkdir y")) == (126, 0)


def test_a_projects_file_reloads_only_once_it_is_trusted_again(host):
    file = write(host.project / ".sandbox.toml", DENY_TOUCH)
    host.sandbox("trust", check=True)
    with start(host, "sh") as session:
        assert "sandbox trust" in reload_after(session, lambda: write(file, "# empty\n"))["message"]
        assert status_of(session, "touch x") == 126
        assert reload_after(session, lambda: host.sandbox("trust", check=True))["outcome"] == "done"
        assert status_of(session, "touch x") == 0


def test_a_profile_that_the_sandbox_may_write_is_never_reloaded(host):
    profile = write(host.project / "rules.toml", DENY_TOUCH)
    with start(host, "sh", profile=["./rules.toml"]) as session:
        assert "needs a restart" in reload_after(session, lambda: write(profile, "# empty\n"))["message"]
        assert reload_after(session, lambda: write(host.config / "config.toml", ""))["outcome"] == "failed"
        assert status_of(session, "touch x") == 126


def test_a_notice_over_a_full_screen_is_repeated_on_leaving(host):
    with Tmux(host, columns=250) as tmux:
        tmux.start(SANDBOX, "run", "sh", "-c", r"printf '\033[?1049hdrawn'; read line")
        tmux.wait_for("drawn")
        write(host.config / "config.toml", "[commands")
        tmux.wait_for("the policy stays as it was")
        tmux.press("Enter")
        eventually(lambda: tmux.flag("pane_dead") == "1")
        assert tmux.flag("alternate_on") == "0"
        assert "the policy stays as it was" in tmux.command("capture-pane", "-p", "-S", "-")
