"""Command rules against real programs, with no terminal. Each act also succeeds without its rule."""

import json
import shlex

import pytest

from tests.support.host import PYTHON, eventually, write

EXECVEAT = (
    "import os; os.execve(os.open('/usr/bin/git', os.O_RDONLY), ['x', 'push', 'origin', 'REF'], os.environ)"
)

PUSHES = {
    "plain": "git push origin REF",
    "folder": "cd / && git -C $OLDPWD push origin REF",
    "setting": "git -c a.b=c push origin REF",
    "git-dir": "git --git-dir .git --no-pager push origin REF",
    "alias": "git ship origin REF",
    "inline-alias": "git -c alias.p=push p origin REF",
    "included-alias": "git included origin REF",
    "shell-alias": "git shellship origin REF",
    "dashed": "$(git --exec-path)/git-push origin REF",
    "argv0": "bash -c 'exec -a git-push git origin REF'",
    "link": "ln -sf /usr/bin/git /tmp/tool && /tmp/tool push origin REF",
    "env": "env -i PATH=$PATH git push origin REF",
    "xargs": "echo REF | xargs git push origin",
    "find": "find . -maxdepth 0 -exec git push origin REF ';'",
    "timeout": "timeout 100 nice git push origin REF",
    "make": "make -s push TO=REF",
    "subprocess": "python3 -c \"import subprocess; subprocess.run(['git', 'push', 'origin', 'REF'])\"",
    "execveat": f'python3 -c "{EXECVEAT}"',
    "node": "node -e \"require('child_process').spawnSync('git', ['push', 'origin', 'REF'])\"",
    "loader": "$(ldd /usr/bin/git | grep -o '/[^ ]*/ld-linux[^ ]*') /usr/bin/git push origin REF",
    "plumbing": "git send-pack $(git remote get-url origin) REF",
}


@pytest.fixture
def remote(host):
    """A bare repository that the sandbox may write to, so that only the rule stands in the way."""
    path = host.root / "remote.git"
    host.repository({"Makefile": "push:\n\tgit push origin $(TO)\n", "more": "[alias]\nincluded = push\n"})
    host.git("init", "-q", "--bare", path)
    host.git("remote", "add", "origin", path)
    for key, value in {
        "alias.ship": "push",
        "alias.shellship": "!git push",
        "include.path": "../more",
    }.items():
        host.git("config", key, value)
    return path


def branches(host, remote):
    return set(host.git("-C", remote, "for-each-ref", "--format=%(refname:short)").split())


def push_in_every_spelling(host, remote, *flags):
    lines = [f"({line.replace('REF', f'HEAD:refs/heads/{name}')})" for name, line in PUSHES.items()]
    return host.run("\n".join(lines), "--write", remote, *flags)


@pytest.mark.parametrize(
    "flags", [(), ("--deny", "git push", "--allow", "git push origin")], ids=["ask", "deny"]
)
def test_a_refused_push_leaves_the_remote_unchanged_in_every_spelling(host, remote, flags):
    push_in_every_spelling(host, remote, *flags)
    assert branches(host, remote) == set()
    blocked = host.events(action="exec", outcome="blocked")
    assert len(blocked) >= len(PUSHES)
    assert all("git push" in event["rule"] for event in blocked)


@pytest.mark.parametrize(
    "flags", [("--profile", "unguarded"), ("--allow", "git push")], ids=["none", "lifted"]
)
def test_every_spelling_pushes_without_the_rule(host, remote, flags):
    result = push_in_every_spelling(host, remote, *flags)
    assert branches(host, remote) == set(PUSHES), result.stderr
    assert host.events(kind="policy") == []


def test_a_refusal_is_eperm_and_one_line_that_says_what_to_do(host, remote):
    script = "import os\ntry: os.execv('/usr/bin/git', ['git', 'push'])\nexcept OSError as e: print(e.errno)"
    result = host.sandbox("run", "-q", PYTHON, "-c", script)
    assert result.stdout == "1\n"
    assert result.stderr == (
        'sandbox: blocked `git push` (rule "git push" asks, and nobody is attached); '
        "to allow it: --allow 'git push'\n"
    )


def test_the_launched_command_obeys_rules_too(host, remote):
    assert (
        host.sandbox("run", "--write", remote, "git", "push", "origin", "main", refused=True).returncode
        == 126
    )
    assert branches(host, remote) == set()


def test_a_forced_push_is_told_from_a_plain_one(host, remote):
    host.git("push", "-q", "origin", "main")
    before = host.git("-C", remote, "rev-parse", "main")
    host.git("commit", "-q", "--amend", "-m", "rewritten")
    script = (
        "git push -f origin main; git push -uf origin main; git push origin +main; git push origin main:new"
    )
    host.run(script, "--write", remote, "--allow", "git push", "--deny", "git push --force")
    assert (host.git("-C", remote, "rev-parse", "main"), branches(host, remote)) == (before, {"main", "new"})
    host.run(script, "--write", remote, "--allow", "git push")
    assert host.git("-C", remote, "rev-parse", "main") != before


def test_rm_rf_in_every_spelling(host):
    spellings = ["rm -rf", "rm -fr", "rm -r -f", "rm --recursive --force", "rm -Rf --", "busybox rm -rf"]
    for number in range(len(spellings) + 1):
        write(host.project / str(number) / "file", "")
    script = "\n".join(f"{rm} {number}" for number, rm in enumerate([*spellings, "rm -r"]))
    host.run(script, "--deny", "rm -rf")
    assert len(list(host.project.iterdir())) == len(spellings)
    host.run(script)
    assert list(host.project.iterdir()) == []


def test_npm_publish_through_node(host):
    """The package's own first step of publishing leaves a mark and fails, so nothing goes further."""
    package = {"name": "made-up", "version": "1.0.0", "scripts": {"prepublishOnly": "echo >> ran; false"}}
    write(host.project / "package.json", json.dumps(package))
    script = 'npm publish --offline; node "$(realpath "$(command -v npm)")" --offline publish'
    host.run(script)
    assert not (host.project / "ran").exists()
    host.run(script, "--allow", "npm publish")
    assert (host.project / "ran").read_text() == "\n\n"


def test_python_dash_m_pip(host):
    script = f"{shlex.quote(PYTHON)} -m pip --version > direct; {shlex.quote(PYTHON)} -Impip -V > joined"
    flags = ("--env", "PATH", "--read", PYTHON.rpartition("/bin/")[0])
    env = {"PATH": f"{PYTHON.rpartition('/')[0]}:{host.env['PATH']}"}
    host.run(script, *flags, "--deny", "pip", env=env)
    assert [(host.project / name).read_text() for name in ("direct", "joined")] == ["", ""]
    host.run(script, *flags, env=env)
    assert all((host.project / name).read_text().startswith("pip ") for name in ("direct", "joined"))


def test_ordinary_work_asks_nothing(host):
    makefile = "test: app\n\t./app\napp: app.c\n\tcc -o app app.c\n"
    host.repository({"Makefile": makefile, "app.c": "int main(void) { return 0; }\n"})
    host.run("set -e; make -j2; git add -A; git commit -qm push; git stash push; rm -rf app", check=True)
    assert host.git("log", "-1", "--format=%s") == "push\n"
    assert host.events(kind="policy") == host.events(action="exec", outcome="blocked") == []


def test_strict_judges_what_shells_start_and_not_what_an_allowed_command_starts(host):
    host.repository({"Makefile": "all:\n\tsh -c 'touch made; true'\n"})
    script = "git status && ls | wc -l > looked; bash -c 'env touch a'; find README -exec touch b ';'; make"
    host.run(script, "-p", "strict")
    assert {path.name for path in host.project.iterdir()} == {".git", "Makefile", "looked"}
    host.run("touch c; make", "-p", "strict", "--allow", "make")
    assert (host.project / "made").exists() and not (host.project / "c").exists()


def test_under_strict_a_launched_script_runs_and_its_children_are_judged(host):
    source = "#!/usr/bin/env python3\nimport os\nopen('ran', 'w')\nos.system('touch child')\n"
    host.sandbox("run", "-p", "strict", write(host.project / "agent", source, 0o755), check=True)
    assert (host.project / "ran").exists() and not (host.project / "child").exists()


def test_one_yes_covers_a_script_and_its_interpreter(host):
    write(host.project / "tool", "#!/usr/bin/env python3\nopen('ran', 'w')\n", 0o755)
    host.sandbox("run", "-d", "--ask", "tool deploy", "sh", "-c", "./tool deploy", check=True)
    try:
        eventually(lambda: "tool deploy" in host.sandbox("pending").stdout)
        host.sandbox("approve", "--once", check=True)
        eventually((host.project / "ran").exists)
    finally:
        host.sandbox("stop")
    assert len(host.events(action="ask")) == 1


def test_basic_refuses_rules_that_it_cannot_enforce_and_names_the_way_on(host):
    refused = host.run("touch ran", "--observe", "basic", refused=True)
    assert refused.returncode == 125 and "unguarded" in refused.stderr
    assert (
        host.run(
            "touch ran", "--observe", "basic", "-p", "unguarded", "--deny", "rm", refused=True
        ).returncode
        == 125
    )
    assert not (host.project / "ran").exists()
    host.run("touch ran", "--observe", "basic", "-p", "unguarded", check=True)
    assert (host.project / "ran").exists()


def test_the_program_that_really_runs_is_judged_too(host):
    write(host.project / "script", "#!/bin/bash\n: > ran\n", 0o755)
    assert host.run("./script", "--deny", "bash").returncode != 0
    assert not (host.project / "ran").exists()
    assert host.events(action="exec", outcome="blocked")[0]["argv"] == ["/bin/bash", "./script"]
    host.run("./script", check=True)
    assert (host.project / "ran").exists()
