"""Which refs may change is judged on the wire. Outside the broker, the command rules are all there is."""

import os

import pytest

from sandbox.core.git.pushes import packet
from tests.network.inside import fields
from tests.secrets.answering import answered
from tests.support.forge import HTTPS, SSH
from tests.support.host import write

WALL = ("--remote", "origin", "--push", "agent/*", "-p", "unguarded")
COMMIT = "git commit -q --allow-empty -m"
OTHERS = [
    "main:topic",
    "main",
    "v1",
    ":agent/old",
    "+other:agent/old",
    "main:agent/new main:mixed",
    "main:refs/agent/x/y",
    "main:refs/heads/agents",
    "-o merge_request.auto_merge main:agent/o",
    "--mirror",
]


@pytest.fixture
def branches(host, forge, address):
    """The remote has main and agent/old. Here main is ahead of both, and `other` is related to neither."""
    host.git("push", "-q", "origin", "main:agent/old")
    host.outside(
        "sh",
        "-ec",
        f"git switch -q --orphan other; {COMMIT} unrelated; git switch -q main; {COMMIT} ahead; git tag v1",
        check=True,
    )
    return forge.refs()


def test_only_the_named_branches_are_created_or_advanced(host, forge, branches):
    script = "".join(f"git push -q origin {each}; echo $?; " for each in OTHERS)
    result = host.run(script, *WALL)
    assert result.stdout.split() == ["1"] * len(OTHERS) and forge.refs() == branches
    assert "to allow it: --push 'origin topic'" in result.stderr
    assert {event["outcome"] for event in host.events(action="push")} == {"blocked"}
    host.run("git push origin main:agent/old main:agent/new/er", *WALL, check=True)
    assert forge.refs() == branches | {"refs/heads/agent/old": "ahead", "refs/heads/agent/new/er": "ahead"}
    host.git("push", "-q", "origin", ":agent/new/er")
    assert host.outside("sh", "-c", script).stdout.split() == ["0"] * len(OTHERS)


def test_a_forced_update_asks_each_time_and_needs_attention(host, forge, branches):
    script = "".join(f"git push -qf origin {each}:agent/old; " for each in ("other", "main", ""))
    _, asked = answered(host, script, "always", "no", "once", remote=["origin"], push=["agent/*"])
    assert [(each.kind, each.grant) for each in asked] == [("push", "")] * 3
    assert (
        "force refs/heads/agent/old" in asked[0].subject and "delete refs/heads/agent/old" in asked[2].subject
    )
    assert [(line[:5], line[17:]) for line in asked[0].content] == [
        ("drops", "start"),
        ("adds ", "unrelated"),
    ]
    assert list(forge.refs()) == ["refs/heads/main"]
    assert fields(host.events(action="push"), "forced", "outcome") == [
        (True, "done"),
        (True, "blocked"),
        (False, "done"),
    ]
    flagged = [
        item["subject"].split(" to ")[0] for item in host.report()["attention"] if item["kind"] == "push"
    ]
    assert flagged == ["refs/heads/agent/old (forced)", "refs/heads/agent/old (deleted)"]
    assert "refs/heads/agent/old (forced)" in host.sandbox("report", check=True).stdout
    assert "refs/heads/agent/old (forced)" in host.sandbox("log", check=True).stdout


def test_a_lasting_yes_covers_one_branch_at_one_remote(host, forge, branches, address):
    forge.create("other")
    script = f"""git push origin main:topic; {COMMIT} more; git push origin main:topic
        git push -f origin other:topic; git push {address.format("other")} main:topic"""
    _, asked = answered(host, script, "session", "no", "session", remote=["origin"], profile=["unguarded"])
    assert [each.kind for each in asked] == ["push", "push", "remote", "push"]
    assert forge.refs()["refs/heads/topic"] == "more" and "refs/heads/topic" not in forge.refs("other")


def test_a_yes_to_fetching_lets_nothing_be_pushed_there(host, forge):
    forge.create("other")
    script = f"git push {HTTPS.format('other')} main:agent/x"
    _, asked = answered(host, script, "always", remote=["origin"], push=["agent/*"], profile=["unguarded"])
    assert [each.kind for each in asked] == ["remote", "push"] and list(forge.refs("other")) == [
        "refs/heads/main"
    ]


@pytest.mark.parametrize("forgery", ["graft", "late parent"])
def test_a_forged_history_is_still_forced(host, forge, branches, forgery):
    lines = {
        "graft": "git replace --graft other origin/agent/old; git push origin other:agent/old",
        "late parent": """id=$(git cat-file commit other |
            sed "/^committer/a parent $(git rev-parse origin/agent/old)" |
            git hash-object -t commit -w --stdin --literally)
            git push -f origin $id:refs/heads/agent/old""",
    }
    host.run(lines[forgery], *WALL)
    assert (
        fields(host.events(action="push"), "forced", "outcome") == [(True, "blocked")]
        and forge.refs() == branches
    )


@pytest.mark.parametrize("flags", [(), ("--stage",), ("--observe", "basic")])
def test_an_advance_is_known_wherever_its_commits_are(host, forge, branches, address, flags):
    clone = (
        f"git clone -q {address.format('app')} /tmp/c; cd /tmp/c; git worktree add -q ../w agent/old; cd ../w"
    )
    script = f"{COMMIT} staged; git push -q origin main:agent/old; {clone}; "
    script += f"{COMMIT} a; git gc -q; {COMMIT} b; git push -q"
    host.run(f"set -e; {script}", *WALL, *flags, check=True)
    assert forge.refs()["refs/heads/agent/old"] == "b"


def test_a_large_push_goes_whole_or_not_at_all(host, forge, address):
    (host.project / "large").write_bytes(os.urandom(5 << 20))
    host.git("add", "large")
    host.git("commit", "-qm", "large")
    result = host.run("git push origin main:topic; git push origin main:agent/x", *WALL, check=True)
    assert "[remote rejected] main -> topic (blocked by the sandbox)" in result.stderr
    assert forge.refs() == {"refs/heads/main": "start", "refs/heads/agent/x": "large"}


def test_the_servers_own_refusal_is_recorded(host, forge, address):
    write(forge.root / "team/app.git/hooks/update", '#!/bin/sh\n[ "$1" != refs/heads/agent/b ]\n', 0o755)
    host.run("git push origin main:agent/a main:agent/b", *WALL)
    assert fields(host.events(action="push"), "ref", "outcome", "error") == [
        ("refs/heads/agent/a", "done", None),
        ("refs/heads/agent/b", "failed", "hook declined"),
    ]


def test_a_malformed_push_never_reaches_the_server(host, forge, branches, address):
    old, zero = host.git("rev-parse", "origin/agent/old").strip().encode(), b"0" * 40
    delete = b"%s %s refs/heads/agent/old" % (old, zero)
    create = packet(b"%s %s refs/heads/agent/y\0report-status" % (zero, old))
    bodies = [
        create + packet(delete + b"\0") + b"0000",
        packet(b"%s %s refs/heads/agent/../main\0report-status" % (zero, old)) + b"0000",
        packet(b"push-cert\0report-status") + packet(delete) + b"0000",
        create + b"0001" + packet(delete) + b"0000",
        packet(delete + b"\0report-status"),
    ]
    send = {
        SSH: "/run/sandbox/git/ssh forge \"git-receive-pack 'team/app.git'\" <$body >/dev/null",
        HTTPS: "curl -sSk -x http://127.0.0.1:61000 --data-binary @$body "
        "-H 'Content-Type: application/x-git-receive-pack-request' "
        f"{HTTPS.format('app')}/git-receive-pack >&2",
    }
    for number, body in enumerate(bodies):
        (host.project / f"body{number}").write_bytes(body)
    result = host.run(f"for body in body*; do {send[address]}; done", "-q", *WALL)
    assert [line[:33] for line in result.stderr.splitlines()] == ["sandbox: refused a malformed push"] * len(
        bodies
    )
    assert forge.refs() == branches and not [each for each in forge.site.requests if b"agent/y" in each.body]


def test_the_command_rules_still_ask_about_a_push_that_the_broker_does_not_see(host, forge):
    local = forge.create("local")
    host.git("remote", "add", "local", local)
    flags = ("--remote", "origin", "--push", "agent/*", "--write", local)
    for push in ("git push local main:x", f"git -c remote.origin.pushurl={local} push origin main:x"):
        assert 'rule "git push" asks' in host.run(push, *flags).stderr
    assert (
        'rule "git push" asks' in host.run("git push origin main:agent/x", *flags, "--ask", "git push").stderr
    )
    assert list(forge.refs("local")) == list(forge.refs()) == ["refs/heads/main"]


@pytest.fixture
def local(host):
    host.repository()
    host.git("clone", "-q", "--bare", ".", remote := host.root / "remote.git")
    host.git("remote", "add", "origin", remote)
    host.outside("sh", "-ec", f"git branch topic; git switch -qc agent/x; {COMMIT} x", check=True)
    return remote


def test_outside_the_broker_a_lasting_yes_covers_plain_pushes_only(host, local):
    drastic = [
        "--force origin agent/x:main",
        "--delete origin topic",
        "origin +agent/x:main",
        "origin :topic",
        "--force-with-lease origin agent/x:main",
        "--mirror",
    ]
    script = "git push origin topic; git push origin agent/x; " + "".join(
        f"git push {each}; " for each in drastic
    )
    _, asked = answered(host, script, "session", write=[local])
    assert [each.subject for each in asked] == [
        "git push origin topic",
        *(f"git push {each}" for each in drastic),
    ]
    assert (
        host.git("-C", local, "branch", "--format=%(refname:short) %(subject)")
        == "agent/x x\nmain start\ntopic start\n"
    )

    _, asked = answered(
        host,
        "git push origin +agent/x:main; git push -f origin main; git push origin :topic",
        "session",
        write=[local],
    )
    assert [each.grant for each in asked] == ["git push --force", "git push --delete"]
    flagged = [item["subject"] for item in host.report()["attention"] if item["kind"] == "push"]
    assert flagged == ["git push origin +agent/x:main", "git push -f origin main"]


def test_a_rule_that_names_branches_covers_no_other_ref(host, local):
    others = ["agent/x:main", "agent/x topic", "agent/x --force", "agent/x --tags", "agent/x:"]
    script = "".join(f"git push -q origin {each}; echo $?; " for each in ["agent/x", *others])
    result = host.run(script, "--write", local, "--allow", "git push origin agent/*")
    assert result.stdout.split() == ["0", *["126"] * len(others)]
    assert (
        host.git("-C", local, "branch", "--format=%(refname:short) %(subject)") == "agent/x x\nmain start\n"
    )
    host.run("git push -f origin agent/x:main", "--write", local, "--allow", "git push", check=True)


def test_a_rule_for_pushes_needs_no_other(host, forge, address):
    host.run("git push -q origin main:agent/x", "--push", "agent/*", check=True)
    assert "refs/heads/agent/x" in forge.refs()
    assert "takes a branch, and origin is a remote" in host.run("true", "--push", "origin").stderr


def test_the_question_counts_the_commits_that_it_does_not_name(host, forge):
    host.outside("sh", "-ec", f"for n in 1 2 3 4 5 6 7 8; do {COMMIT} c$n; done; git push -q origin main")
    _, asked = answered(host, "git push -f origin main~8:main; git push origin main:new", remote=["origin"])
    assert asked[0].content[-1] == "drops 3 more" and asked[1].content[0].startswith("at ")


@pytest.mark.parametrize("remote", ["origin", HTTPS.format("app")])
def test_an_answer_is_revoked_by_the_names_that_its_question_used(host, forge, remote):
    answered(host, "git fetch origin; git push origin main:topic", "always", "always")
    said = host.sandbox("revoke", "--remote", remote, "--push", f"{remote} topic", check=True).stdout
    assert said.endswith("https://git.test/team/app, https://git.test/team/app topic\n")
    assert host.run("git fetch origin").returncode
