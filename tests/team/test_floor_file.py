"""The team's policy as a file: reading it, its defaults, and what `explain` and `doctor` say."""

import json
import os
import re

import pytest

from tests.support.host import PATIENCE, PYTHON, eventually, write
from tests.support.isolation import CHECKOUT
from tests.support.team import FLOOR, shell_status

DENY_TOUCH = 'commands.deny = ["touch"]\n'


def explained(host, *arguments):
    return json.loads(host.sandbox("explain", "--json", *arguments, check=True).stdout)


BREAKAGES = {
    "not TOML": lambda file: file.write_text("[commands"),
    "an unknown key": lambda file: file.write_text("commands.dney = []"),
    "UTF-16": lambda file: file.write_text(DENY_TOUCH, "utf-16"),
    "a dangling link": lambda file: file.symlink_to("gone"),
    "a dangling folder": lambda file: (file.parent.rmdir(), file.parent.symlink_to("gone")),
    "a folder": lambda file: file.mkdir(),
    "a FIFO": os.mkfifo,
    "another case": lambda file: file.with_name("Policy.toml").write_text(DENY_TOUCH),
    "a missing base": lambda file: file.write_text('extends = ["gone.toml"]'),
    "an agent": lambda file: file.write_text('agent.name = "sh"'),
    "a missing plugin": lambda file: file.write_text('session.plugins = ["gone"]'),
}


@pytest.mark.parametrize("breakage", BREAKAGES)
def test_a_policy_that_cannot_be_used_refuses_the_launch(host, team, breakage):
    team.file.parent.mkdir()
    BREAKAGES[breakage](team.file)
    refusal = host.run(": > made", refused=True).stderr
    assert "/etc/sandbox" in refusal and len(refusal.splitlines()) == 1
    assert not (host.project / "made").exists()


@pytest.mark.parametrize("closed", ["sandbox/policy.toml", "sandbox"])
def test_so_does_one_that_may_not_be_read(host, team, closed):
    team.sets(DENY_TOUCH)
    (team.etc / closed).chmod(0)
    as_anyone = [] if os.getuid() else ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
    assert f"{FLOOR}: Permission denied" in host.run("true", under=as_anyone, refused=True).stderr


def test_a_base_in_a_users_home_is_refused(host, team):
    write(host.home / "mine.toml", "")
    team.sets('extends = ["~/mine.toml"]')
    assert "a user's home" in host.run("true", refused=True).stderr


def test_line_ends_and_a_byte_order_mark_do_not_matter(host, team):
    team.sets('\ufeff[commands]\r\ndeny = ["touch"]\r\n')
    assert host.run("touch made").returncode == 126


def test_what_it_extends_is_part_of_it_and_never_the_users(host, team):
    write(host.config / "irreversible.toml", "")
    write(host.config / "base.toml", "")
    write(team.etc / "sandbox/base.toml", DENY_TOUCH)
    team.sets('extends = ["irreversible", "base"]')
    verdicts = explained(host, "-p", "unguarded", "--command", "touch x", "--command", "npm publish")
    assert [(each["decision"], each["source"]) for each in verdicts] == [("deny", FLOOR), ("ask", FLOOR)]


def test_its_other_keys_are_defaults(host, team):
    team.sets('filesystem.project = "read"\nenvironment.set = {WHO = "team", WHERE = "here"}')
    assert host.run("echo $WHO $WHERE; echo > made").stdout == "team here\n"
    assert not (host.project / "made").exists()
    write(host.config / "config.toml", 'filesystem.project = "write"\nenvironment.set.WHO = "me"')
    assert host.run("echo $WHO $WHERE; echo > made").stdout == "me here\n"
    assert (host.project / "made").exists()


def test_limits_can_only_be_lowered(host, team):
    team.sets('[limits]\ntimeout = "1h"\nmemory = "1GiB"\nprocesses = 100')
    write(host.config / "config.toml", 'limits.memory = "8GiB"\nsession.stop_grace = "9h"')
    described = explained(host, "--timeout", "2h", "--max-processes", "50")
    assert described["settings"]["limits"] == {"timeout": 3600, "memory": 1 << 30, "processes": 50}
    assert described["settings"]["session"]["stop_grace"] == 5
    assert sum(FLOOR in note for note in described["notes"]) == 3


def test_its_time_limit_ends_a_run_that_asked_for_more(host, team):
    team.sets('limits.timeout = "1s"')
    # On a busy machine, the limit may come before the command's exec is on record.
    with host.start("run", "--timeout", "1h", "sleep", "1000", unchecked=True) as run:
        assert FLOOR in run.communicate(timeout=PATIENCE)[1] and run.returncode == 124


def test_its_plugins_run_beside_the_users(host, team):
    site, told = host.root / "site", host.root / "told"
    body = f"def close(self): open({str(told)!r}, 'w').close()"
    write(site / "audit.py", f"from sandbox.plugins import Plugin\nclass It(Plugin):\n {body}\n")
    write(site / "audit-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: audit\nVersion: 1\n")
    write(site / "audit-1.dist-info/entry_points.txt", "[sandbox.plugins]\naudit = audit:It\n")
    write(host.config / "config.toml", "session.plugins = []")
    team.sets('session.plugins = ["audit"]')
    host.run("true", env={"PYTHONPATH": str(site)}, check=True)
    assert told.exists()


def test_an_edit_takes_effect_and_a_broken_one_keeps_the_old_policy(host, team):
    def reloaded(edit):
        earlier = len(host.events(action="reload"))
        edit()
        return eventually(lambda: host.events(action="reload")[earlier:])[0]["outcome"]

    with host.start("run", "sh") as shell:
        assert shell_status(shell, "touch before") == 0
        assert reloaded(lambda: team.sets(DENY_TOUCH)) == "done"
        assert shell_status(shell, "touch after") == 126
        assert reloaded(lambda: write(host.config / "config.toml", "commands.inherit = false")) == "done"
        assert shell_status(shell, "touch after") == 126
        assert reloaded(lambda: team.sets("[commands")) == "failed"
        assert shell_status(shell, "touch after") == 126
    assert os.listdir(host.project) == ["before"]


ATTACKS = f"""
    echo > {FLOOR}; echo > /etc/sandbox/strict.toml; rm -f {FLOOR}; mv /etc/sandbox /etc/old
    mkdir -p /etc/new && echo > /etc/new/policy.toml && mv -T /etc/new /etc/sandbox; true
"""


@pytest.mark.parametrize(
    "flags",
    [
        ["--write", "/etc"],
        ["--write", "/etc", "--observe", "basic", "-p", "unguarded"],
        ["--write", "/etc/sandbox"],
        ["--write", FLOOR],
        ["--project", "/etc/sandbox"],
        ["--project", "/etc"],
    ],
    ids=" ".join,
)
def test_no_sandbox_can_write_it(host, team, flags):
    team.sets("# ours\n")
    write(host.config / "config.toml", f'filesystem.unprotect = ["/etc/**", "{FLOOR}"]')
    host.run(ATTACKS, *flags, check=True)
    assert os.listdir(team.file.parent) == ["policy.toml"] and team.file.read_text() == "# ours\n"
    assert (team.etc / "new").exists() == ("/etc" in flags)


def test_nor_make_one(host, team):
    write(host.config / "config.toml", 'filesystem.unprotect = ["/etc/**"]')
    host.run(f"mkdir /etc/sandbox; ln -s new /etc/sandbox; {ATTACKS}", "--write", "/etc", check=True)
    assert (team.etc / "new").exists() and not os.path.lexists(team.file.parent)


def test_nor_the_file_that_it_links_to(host, team):
    kept = write(host.project / "team/policy.toml", "# ours\n")
    team.file.parent.mkdir()
    team.file.symlink_to(kept)
    write(host.config / "config.toml", 'filesystem.unprotect = ["team"]')
    host.run("echo > team/policy.toml; echo > team/other; mv team old; true", check=True)
    assert kept.read_text() == "# ours\n" and (host.project / "team/other").exists()


def test_the_api_is_held_to_it(host, team):
    team.sets(DENY_TOUCH)
    code = """if True:
        from sandbox import api
        options = api.Options(profile=["unguarded"], allow=["touch"])
        result = api.run(["sh", "-c", "touch made"], options, on_request=lambda _: "always")
        print(result.status, api.explain(options=options)["floor"]["path"])
    """
    assert host.outside(*team.under, PYTHON, "-c", code, check=True).stdout == f"126 {FLOOR}\n"
    assert not (host.project / "made").exists()


def test_the_manuals_policy_and_what_explain_says_of_it(host, team):
    assert explained(host)["floor"] is None
    team.sets(re.search(r"```toml\n(.*?)```", (CHECKOUT / "docs/guides/team.md").read_text(), re.DOTALL)[1])
    write(host.project / "secrets/key", "")
    write(host.project / ".github/workflows/ci.yml", "")
    text = host.sandbox("explain", check=True).stdout
    assert re.search(rf"floor \({FLOOR}\).*\n(  .*\n)*  commands.deny +terraform destroy", text)
    assert explained(host)["floor"]["binds"]["limits.timeout"] == 8 * 3600
    questions = ["--host=pastebin.com", "--command=terraform destroy", "--path=~/.aws/config"]
    questions += ["--path=secrets/key", "--path=.github/workflows/ci.yml"]
    lines = host.sandbox("explain", *questions, check=True).stdout.splitlines()
    assert [line.count(FLOOR) for line in lines] == [1] * len(questions)


def test_doctor_reports_on_it(host, team):
    def finding():
        result = host.sandbox("doctor", "--json")
        (found,) = (each for each in json.loads(result.stdout) if each["subject"] == "team policy")
        assert result.returncode == (found["verdict"] == "FAIL"), result.stdout
        return found["verdict"], found["detail"]

    team.sets(
        'filesystem.project = "read"\ncommands = {deny = ["touch"], default = "ask"}\nlimits.timeout = "1h"'
    )
    team.file.chmod(0o666)
    verdict, detail = finding()
    assert verdict == "note" and "binds commands.deny" in detail and f"chmod go-w {FLOOR}" in detail
    team.sets('session.plugins = ["gone"]')
    verdict, detail = finding()
    assert verdict == "FAIL" and "no plugin 'gone'" in detail
