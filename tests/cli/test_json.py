"""Every view has --json."""

import json

import pytest
from typer.main import get_command

from sandbox import api
from sandbox.cli.app import app
from tests.support.host import write

# They do something and say so. A new command belongs here only if it has nothing to show.
ACTIONS = {
    "run", "attach", "exec", "stop", "checkpoint", "discard", "approve", "reject", "grant", "revoke", "init",
    "export",
}  # fmt: skip


def shown(host, *arguments, status=0):
    result = host.sandbox(*arguments, "--json")
    assert result.returncode == status, result.stderr
    return json.loads(result.stdout)


def test_every_view_has_json():
    commands = get_command(app).commands
    lacking = {name for name, each in commands.items() if all("--json" not in p.opts for p in each.params)}
    assert len(commands) > 20 and lacking <= ACTIONS


def test_explain(host):
    host.env["LANG"] = "C.UTF-8"  # or a new interpreter would add a variable
    write(host.config / "config.toml", 'environment.set.NAME = "a-private-value"')
    described = shown(host, "explain", "--deny", "rm", "--timeout", "2m", "sh")
    assert described["settings"]["commands"]["deny"] == [{"rule": "rm", "source": "--deny"}]
    assert described["settings"]["limits"]["timeout"] == 120
    assert {m["path"]: m["access"] for m in described["mounts"]}[str(host.project)] == "write"
    assert "NAME" in described["environment"] and "a-private-value" not in json.dumps(described)
    options = api.Options(deny=["rm"], timeout="2m")
    assert api.explain(["sh"], options, cwd=host.project, env=host.env) == described


def test_verdicts(host):
    questions = ["--path", "new", "--path", ".envrc", "--host", "example.com", "--command", "git push"]
    verdicts = shown(host, "explain", *questions)
    assert [(each["kind"], each["decision"], each["by"], each["source"]) for each in verdicts] == [
        ("path", "write", None, None),
        ("path", "held", "guard", "default"),
        ("host", "deny", "wall", None),
        ("command", "ask", "guard", "irreversible"),
    ]
    assert [each["text"] for each in verdicts] == host.sandbox("explain", *questions).stdout.splitlines()
    asked = {"paths": ["new", ".envrc"], "hosts": ["example.com"], "commands": ["git push"]}
    assert api.verdicts(**asked, cwd=host.project, env=host.env) == verdicts
    with pytest.raises(api.SandboxError, match="paths is a list"):
        api.verdicts(paths="new", cwd=host.project, env=host.env)


def test_profiles_and_trust(host):
    write(host.config / "broken.toml", "[")
    listed = {each["name"]: each for each in shown(host, "profiles")}
    assert listed["strict"]["shipped"] and "not valid TOML" in listed["broken"]["error"]
    assert shown(host, "profiles", "readonly")["settings"]["filesystem"] == {"project": "read"}
    write(host.project / ".sandbox.toml", 'commands.deny = ["rm"]')
    assert shown(host, "trust")["settings"] == {"commands": {"deny": ["rm"]}}
    assert shown(host, "trust", "--forget")["trusted"] is False


def test_drafts(host):
    write(host.project / "settings.json", '{"permissions": {"deny": ["Bash(rm:*)"]}}')
    assert "commands.deny" in [each["key"] for each in shown(host, "import", "settings.json")["entries"]]
    host.run("touch x", "--ask", "touch")
    learned = shown(host, "learn")
    assert (
        learned["entries"][0]["key"] == "commands.allow" and learned["text"] == host.sandbox("learn").stdout
    )


def test_a_sessions_changes_and_record(host):
    write(host.project / "old", "one\n")
    host.run("mv old new; echo two > \"$(printf 'odd\\377')\"; echo > .envrc", check=True)
    changes = [(each["path"], each["change"], each["origin"]) for each in shown(host, "diff", "--stat")]
    assert changes == [("new", "renamed", "old"), ("odd\udcff", "created", None)]
    steps = {each["path"]: each["action"] for each in shown(host, "undo", "--dry-run")["steps"]}
    assert steps == {"old": "restore", "new": "remove", "odd\udcff": "remove"}
    assert shown(host, "apply", "--protected", "--dry-run")["protected"] == [".envrc"]
    for command in ("undo", "apply"):
        assert "--dry-run" in host.sandbox(command, "--json", "--yes", refused=True).stderr
    assert (host.project / "new").exists() and not (host.project / ".envrc").exists()

    verified = shown(host, "verify")
    assert verified["intact"] and verified == api.find(cwd=host.project, env=host.env).verify()
    assert shown(host, "verify", "--head", "0" * 16, status=1)["problems"]


def test_a_stages_plans(host):
    host.repository()
    host.run("echo new > README; echo > .envrc", "--stage", check=True)
    plan = shown(host, "apply", "--dry-run")
    assert {each["path"]: each["action"] for each in plan["steps"]} == {
        ".envrc": "create",
        "README": "update",
    }
    assert plan["protected"] == [".envrc"]
    branch = shown(host, "apply", "--dry-run", "--branch", "work")
    assert len(branch["commits"]) == 1 and [each["path"] for each in branch["left_out"]] == [".envrc"]
    assert host.git("status", "--short") == host.git("branch", "--list", "work") == ""


def test_gc(host):
    host.run("true", check=True)
    (session,) = shown(host, "ls")
    surplus = shown(host, "gc", "--dry-run", "--max-size", "1")
    assert [each["session"] for each in surplus["removed"]] == [session["id"]] and surplus["kept"] == 0
    assert len(shown(host, "ls")) == 1
