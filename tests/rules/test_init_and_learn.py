import re
import tomllib

import pytest

from sandbox.core.folders import Folders
from sandbox.core.policy.profiles import check_profile
from sandbox.drafts.learning import MOST_SUGGESTIONS, learn_from
from sandbox.drafts.starter import starter_profile
from sandbox.record.sessions import Info
from tests.support.host import write


def test_init_writes_a_short_profile_that_takes_effect(host):
    workflow = ".github/workflows/ci.yml"
    host.repository({"package.json": "{}", workflow: "kept", "src/a.js": ""})
    host.sandbox("init", cwd=host.project / "src", check=True)
    text = (host.project / ".sandbox.toml").read_text()
    assert len(text.splitlines()) < 25 and "npm test" in text and "pytest" not in text
    assert host.run(f"echo x > {workflow}").returncode not in (0, 125)
    assert (host.project / workflow).read_text() == "kept"


def test_every_suggestion_of_init_is_valid_when_switched_on(tmp_path):
    write(tmp_path / "pyproject.toml", "")
    table = check_profile(re.sub(r"(?m)^# (\w+ = )", r"\1", starter_profile(str(tmp_path))), "starter")
    assert table["network"]["registries"] == ["pip"] and table["commands"]["allow"] == ["pytest"]


def test_init_replaces_nothing_and_follows_no_link(host):
    target = host.root / "elsewhere"
    (host.project / ".sandbox.toml").symlink_to(target)
    result = host.sandbox("init", refused=True)
    assert result.returncode == 125 and "exists already" in result.stderr and not target.exists()
    assert host.sandbox("init", cwd=host.home, refused=True).returncode == 125


def test_what_learn_prints_lets_the_blocked_acts_through_and_no_others(host):
    host.repository()
    out, other = host.root / "out", host.root / "other"
    write(out / "reports/old", "")
    write(other / "log", "")
    flags = ("--read", out, "--read", other, "--ask", "touch")
    script = f"echo a > {out}/reports/new; echo b >> {other}/log; touch stamp; echo c > .git/hooks/pre-push"
    host.run(script, *flags)
    assert not (out / "reports/new").exists()

    text = host.sandbox("learn", check=True).stdout
    assert tomllib.loads(text) == {
        "filesystem": {"write": [f"{out}/reports", f"{other}/log"], "unprotect": []},
        "commands": {"allow": ["touch stamp $"]},
    }
    assert re.search(r'event \d+: create .*pre-push.*\n *# CAUTION: .*\n *# "\.git/hooks"', text)
    assert not (host.project / ".sandbox.toml").exists() and not host.config.exists()

    profile = write(host.root / "learned.toml", text)
    host.run(f"{script}; touch another; echo d > {other}/new", *flags[:4], "-p", profile, *flags[4:])
    assert (out / "reports/new").exists() and (other / "log").read_text() == "b\n"
    assert (host.project / "stamp").exists()
    for path in (host.project / "another", other / "new", host.project / ".git/hooks/pre-push"):
        assert not path.exists()

    profile.write_text(text.replace('# ".git/hooks"', '".git/hooks"'))
    host.run(script, *flags, "-p", profile)
    assert (host.project / ".git/hooks/pre-push").exists()


def test_learn_from_refused_hosts_denials_and_hidden_files(host):
    write(host.project / ".env", "KEY=made-up")
    lookup = "getent hosts docs.example.com"
    host.run(f"{lookup}; rm x; cat .env", "--net", "allowlist", "--deny", "rm", "--observe", "reads")
    text = host.sandbox("learn", check=True).stdout
    assert tomllib.loads(text) == {"network": {"allow": ["docs.example.com"]}, "filesystem": {"read": []}}
    assert 'remove the rule "rm"' in text and '# ".env",' in text


def test_learn_with_the_network_off(host):
    script = """import socket
for port in 5001, 5002:
    server = socket.create_server(("127.0.0.1", 5001)) if port == 5001 else None
    socket.socket().connect_ex(("127.0.0.1", port))
socket.getaddrinfo("docs.example.com", 443)"""
    host.sandbox("run", "python3", "-c", script)
    text = host.sandbox("learn", check=True).stdout
    assert tomllib.loads(text) == {"network": {"allow": ["docs.example.com"], "host_ports": []}}
    assert "# 5002," in text and "5001" not in text.partition("[network]")[2]


def test_learn_from_a_quiet_session(host):
    host.run("true", check=True)
    assert host.sandbox("learn", check=True).stdout.startswith("# Nothing was blocked")


def learned(host, *events):
    start = {"kind": "session", "action": "start", "outcome": "done", "plan": {"mounts": []}, "commands": {}}
    records = [{"seq": seq, "outcome": "blocked", **event} for seq, event in enumerate([start, *events], 1)]
    text = learn_from(records, Info("s", str(host.project), [], 0), Folders.of(host.env)).text()
    check_profile(text, "learned")
    return text


def created(path):
    return {"kind": "file", "action": "create", "path": str(path), "rule": "outside the project"}


def executed(*argv):
    return {"kind": "process", "action": "exec", "argv": list(argv), "rule": "commands.default"}


@pytest.mark.parametrize(
    "path", [".ssh/authorized_keys", ".bashrc", "bin/ls", "work/new", "work/link/x", "/etc/x"]
)
def test_learn_marks_risky_paths_and_leaves_them_off(host, path):
    for folder in (".ssh", "bin"):
        (host.home / folder).mkdir()
    (host.home / "work/link").symlink_to("../.ssh")
    text = learned(host, created(host.home / path))
    assert "CAUTION" in text and tomllib.loads(text) == {"filesystem": {"write": []}}


def test_learn_widens_a_command_only_when_it_came_in_many_forms(host):
    many = [executed("npm", "install", name) for name in "abcde"]
    risky = [executed("cat", "/home/u/.aws/credentials"), executed("python3", "-c", "x\ny")]
    text = learned(host, *many, executed("/usr/bin/make", "check"), *risky)
    assert tomllib.loads(text) == {"commands": {"allow": ["npm install", "make check $"]}}
    assert text.count("CAUTION") == 2 and "and 2 more" in text


def test_odd_names_stay_text_and_a_flood_is_cut_short(host):
    names = ['a"\n[network]\nmode="open"\n\x1b[2J', "caf\udce9", "a*"]
    for name in names:
        (host.root / name).mkdir()
    flood = [executed(f"tool{number}") for number in range(MOST_SUGGESTIONS + 50)]
    text = learned(host, *(created(host.root / name / "x") for name in names), *flood)
    assert text.replace("\n", "").isprintable() and "Left out" in text
    assert tomllib.loads(text).keys() == {"filesystem", "commands"}
    assert tomllib.loads(text)["filesystem"]["write"] == [str(host.root / names[0])]
