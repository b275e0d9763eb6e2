"""Git with the user's own login: which repository, over HTTPS and ssh."""

import json
import subprocess

import psutil
import pytest

from tests.network.inside import fields, profile
from tests.secrets.answering import answered
from tests.support.forge import BASIC, HTTPS, PASSWORD, SSH, private_part, search_script, stored, use_helper
from tests.support.host import SANDBOX, eventually, write
from tests.support.sessions import start, status_of, survivors
from tests.support.terminal import Tmux

ORIGIN = ("--remote", "origin")


def said(result):
    """Our lines, as git passes them on."""
    lines = (line.removeprefix("remote: ").strip() for line in result.stderr.splitlines())
    return [line for line in lines if line.startswith("sandbox: ") and "(session " not in line]


def test_fetch_pull_and_push_work_and_no_secret_is_inside(host, forge, address):
    hook = forge.root / "team/app.git/hooks/post-receive"
    write(
        hook, '#!/bin/sh\necho "seen $SEEN_LOGIN"; echo "$SEEN_LOGIN" | cut -c7- | base64 -d; echo\n', 0o755
    )
    other = host.root / "other"
    host.git("clone", "-q", address.format("app"), other)
    host.git("-C", other, "commit", "-q", "--allow-empty", "-m", "by a teammate")
    host.git("-C", other, "push", "-q")
    assert "private/helper" in host.outside("sh", "-c", search_script(host, PASSWORD, places="$HOME")).stdout
    script = f"""
        git remote get-url origin && git pull -q origin main && git switch -qc agent/x &&
        git commit -q --allow-empty -m mine && git push -u origin agent/x 2>/tmp/pushed &&
        git clone -q {address.format("app")} /tmp/clone
        cat /tmp/pushed >&2; {search_script(host, PASSWORD, private_part(forge.key))}
    """
    result = host.run(script, *ORIGIN, "--push", "agent/*", check=True)
    assert result.stdout.splitlines() == [
        address.format("app"),
        "branch 'agent/x' set up to track 'origin/agent/x'.",
        "searched",
    ]
    assert forge.refs() == {"refs/heads/main": "by a teammate", "refs/heads/agent/x": "mine"}
    assert "seen" in result.stderr and PASSWORD not in result.stderr and BASIC[6:] not in result.stderr
    assert "pushed    refs/heads/agent/x" in result.stderr
    assert not stored(host, PASSWORD, private_part(forge.key))
    assert not host.events(action="ask")
    (push,) = host.events(action="push")
    assert fields([push], "kind", "remote", "ref", "old", "new", "forced", "outcome") == [
        (
            "network",
            address.format("app"),
            "refs/heads/agent/x",
            "0" * 40,
            host.git("rev-parse", "HEAD").strip(),
            False,
            "done",
        )
    ]
    assert push["process"] and not host.report()["attention"]


def test_unattended_a_remote_that_nobody_named_is_refused(host, forge, address):
    result = host.run("git fetch origin", "-q")
    assert result.returncode == 128 and forge.site.connections == forge.sshd.connections == 0
    assert said(result) == [
        f"sandbox: blocked {address.format('app')} "
        "(your git login for origin needs a yes, and nobody is attached); to allow it: --remote origin"
    ]
    assert not forge.helper_calls.exists()
    assert [item["hint"] for item in host.report()["attention"]] == ["to allow it: --remote origin"]
    assert "remotes = [" in host.sandbox("learn", check=True).stdout


@pytest.mark.parametrize(("reply", "now", "later"), [("once", 2, 1), ("session", 1, 1), ("always", 1, 0)])
def test_the_first_use_is_a_request(host, forge, address, reply, now, later):
    result, asked = answered(host, "git fetch -q origin && git ls-remote origin", reply, reply)
    assert "refs/heads/main" in result.stdout, result.stderr
    assert [(each.kind, each.subject) for each in asked] == [("remote", address.format("app"))] * now
    assert len(answered(host, "git fetch origin")[1]) == later


def test_another_repository_asks_although_origin_is_confirmed(host, forge, address):
    forge.create("secret")
    host.git("ls-remote", address.format("secret"))
    tries = [
        address.format("secret"),
        address.format("app/../secret"),
        address.format("app.git/%2e%2e/secret"),
    ]
    script = "".join(f"git ls-remote '{each}'; " for each in tries)
    assert host.run(script, *ORIGIN, "-p", "unguarded").stdout == ""
    assert (
        host.run(script, "--remote", address.format("*").removesuffix(".git")).stdout.count("refs/heads/main")
        >= 1
    )


def test_a_submodule_is_a_repository_of_its_own(host, forge, address):
    forge.create("lib")
    host.git("submodule", "add", "-q", address.format("lib"), "lib")
    host.git("commit", "-qm", "with a submodule")
    host.git("push", "-q", "origin", "main")
    clone = f"git clone -q --recurse-submodules {address.format('app')} /tmp/c && cat /tmp/c/lib/README"
    result, asked = answered(host, clone, "session", remote=["origin"])
    assert result.stdout == "hello\n" and [each.subject for each in asked] == [address.format("lib")]


def test_a_remote_that_a_sandbox_set_is_not_confirmed_by_its_name(host, forge):
    forge.create("theirs")
    host.run("git remote remove origin", check=True)
    host.run(f"git remote add origin {HTTPS.format('theirs')}", check=True)
    result = host.run("git push origin main:agent/x", *ORIGIN, "--push", "agent/*", "-p", "unguarded")
    assert "origin got its address while a sandbox ran" in result.stderr
    assert list(forge.refs("theirs")) == ["refs/heads/main"] and not forge.site.requests
    host.git("remote", "set-url", "origin", HTTPS.format("app"))
    host.run("git fetch origin", *ORIGIN, check=True)


def test_the_projects_own_helper_and_ssh_command_never_run_on_the_host(host, forge, address):
    canary = host.root / "ran"
    for key in ("credential.helper", "core.sshCommand"):
        host.git("config", key, f"{'!' * ('helper' in key)}touch {canary}; false")
    write(host.project / "bin/ssh", f"#!/bin/sh\ntouch {canary}\n", 0o755)
    write(host.project / "bin/git", f'#!/bin/sh\ntouch {canary} 2>/dev/null; exec /usr/bin/git "$@"\n', 0o755)
    host.run("git fetch origin", *ORIGIN, env={"PATH": f"{host.project}/bin:{host.env['PATH']}"}, check=True)
    assert not canary.exists()
    assert address == SSH or forge.helper_calls.read_text() == "get /\n"


def test_a_helper_in_the_project_is_not_run(host, forge):
    helper = write(host.project / "helper", f"#!/bin/sh\ntouch {host.root}/ran\n", 0o755)
    host.git("config", "--global", "credential.helper", helper)
    assert "which a sandbox can write" in host.run("git fetch origin", *ORIGIN).stderr
    assert not (host.root / "ran").exists()


def test_settings_that_the_user_includes_for_this_folder_count(host, forge):
    helper = host.git("config", "--global", "credential.helper").strip()
    host.git("config", "--global", "--unset", "credential.helper")
    write(
        host.home / "work.gitconfig",
        f'[credential]\r\nhelper = {helper}\r\n[url "https://git.test/"]\r\ninsteadOf = work:\r\n',
    )
    host.git("config", "--global", "includeIf.gitdir:~/work/.path", "~/work.gitconfig")
    host.git("remote", "set-url", "origin", "work:team/app.git")
    assert host.run("git fetch -q origin; git remote get-url origin", *ORIGIN, check=True).stdout == host.git(
        "remote", "get-url", "origin"
    )
    assert forge.site.requests[-1].headers["Authorization"] == BASIC


def test_a_public_repository_never_wakes_the_helper(host, forge):
    forge.is_public = True
    host.run("git fetch origin", *ORIGIN, check=True)
    assert not forge.helper_calls.exists()


def test_a_host_that_is_allowed_works_without_the_broker(host, forge):
    bundle = write(host.project / "ca.pem", forge.authority.cert_pem.bytes().decode())
    own = f"git -c http.sslCAInfo={bundle} push -q https://me:{PASSWORD}@git.test/team/app.git main:any"
    flags = ("--allow-host", "git.test", "-q")
    assert 'rule "git push" asks' in host.run(own, *flags).stderr
    host.run(own, *flags, "--allow", "git push", check=True)
    assert "refs/heads/any" in forge.refs() and not host.events(action="request")
    assert "to use it: --remote origin" in host.run(f"git -c http.sslCAInfo={bundle} fetch", *flags).stderr


def test_a_program_that_knows_no_remote_requests_gets_the_host_request_that_it_knows(host, forge):
    forge.is_public = True
    host.env["SSL_CERT_FILE"] = str(host.home / "private/forge.pem")
    asking = profile(host, '[network]\nunlisted = "ask"')[1]
    result, asked = answered(
        host, "git ls-remote origin", "once", kinds=("command", "host"), profile=[asking]
    )
    assert [(each.kind, each.subject) for each in asked] == [("host", "git.test:443")]
    assert "refs/heads/main" in result.stdout and not forge.helper_calls.exists()


def test_the_ssh_agent_comes_with_aliases_and_known_hosts(host, forge):
    host.git("remote", "set-url", "origin", SSH.format("app"))
    host.env["SSH_AUTH_SOCK"] = socket = f"/tmp/agent-{id(host)}-{psutil.Process().pid}"
    with subprocess.Popen(["ssh-agent", "-D", "-a", socket], stdout=subprocess.DEVNULL) as agent:
        try:
            eventually(lambda: host.outside("ssh-add", forge.key).returncode == 0)
            flags = (*profile(host, "[filesystem]\nssh_agent = true"), "--allow-host", "git.test:2222")
            result = host.run(
                "ssh forge echo in && git ls-remote origin && cat /etc/ssh/ssh_config", *flags, check=True
            )
        finally:
            agent.terminate()
    assert (
        result.stdout.startswith("in\n")
        and "refs/heads/main" in result.stdout
        and ".ssh/key" not in result.stdout
    )


def test_ssh_runs_nothing_but_gits_own_commands(host, forge):
    host.git("remote", "set-url", "origin", SSH.format("app"))
    canary = host.root / "ran"
    tries = [
        f"forge 'touch {canary}'",
        f"forge \"git-upload-pack 'team/app.git'; touch {canary}\"",
        f"forge \"git-upload-pack 'team/app.git' \\$(touch {canary})\"",
        f"forge \"git-upload-pack 'team/\\$(touch {canary})'\"",
        f"-o 'ProxyCommand=touch {canary}' forge \"git-upload-pack 'team/app.git'\"",
        f"'forge`touch {canary}`' \"git-upload-pack 'team/app.git'\"",
    ]
    script = "".join(f"echo 0000 | /run/sandbox/git/ssh {each} >/dev/null; echo $?; " for each in tries)
    result = host.run(script, "--remote", "forge:team/*")
    assert not canary.exists() and result.stdout.split() == ["1", "1", "1", "1", "0", "1"], result.stderr
    host.outside("sh", "-c", f"ssh -F ~/.ssh/config {tries[0]}", check=True)
    assert canary.exists()


def test_a_deny_rule_and_net_none_win(host, forge, address):
    denied = host.run("git fetch origin", *ORIGIN, *profile(host, '[network]\ndeny = ["git.test"]'))
    assert "deny: git.test" in denied.stderr
    assert host.run("git fetch origin", *ORIGIN, "--net", "none").returncode == 128
    assert forge.site.connections == forge.sshd.connections == 0


@pytest.mark.parametrize(
    ("fault", "line"),
    [
        (f"echo {PASSWORD} >&2; exit 1", "your git credential helper gave no login for https://git.test"),
        ("sleep 600", "your git credential helper gave no answer within 1.0s"),
        (
            "echo username=me; echo password=expired-password",
            "https://git.test refused your login; it may have expired",
        ),
    ],
)
def test_a_helper_that_fails_gets_one_line(host, forge, fault, line):
    calls = use_helper(host, fault)
    patience = profile(host, f"[session]\nhelper_timeout = {1 if 'sleep' in fault else 60}")
    result = host.run("git fetch origin", "-q", *ORIGIN, *patience)
    assert result.returncode == 128 and [each[9:].startswith(line) for each in said(result)] == [True]
    assert PASSWORD not in result.stderr and "erase" not in calls.read_text()
    assert eventually(
        lambda: (
            not [
                each
                for each in psutil.process_iter(["environ"])
                if (each.info["environ"] or {}).get("HOME") == str(host.home)
            ]
        )
    )


@pytest.mark.parametrize(
    ("file", "line"),
    [("known_hosts", "the host key of forge is not known"), ("key.pub", "forge took none of your ssh keys")],
)
def test_ssh_that_fails_gets_one_line(host, forge, file, line):
    host.git("remote", "set-url", "origin", SSH.format("app"))
    write(host.home / ".ssh" / file, "")
    result = host.run("git fetch origin", "-q", *ORIGIN)
    assert result.returncode == 128 and [each[9:].startswith(line) for each in said(result)] == [True]
    assert (host.home / ".ssh" / file).read_text() == ""


def test_the_real_server_is_verified(host, forge):
    host.git("config", "--global", "--unset", "http.https://git.test.sslCAInfo")
    result = host.run("git -c http.sslVerify=false fetch origin", *ORIGIN)
    assert "the certificate of git.test is not trusted" in result.stderr and not forge.site.requests


def test_the_gateway_starts_at_the_first_use_with_the_grants_so_far(host, forge):
    def gateways():
        return [each for each in survivors(host) if each.name() == "sandbox-gateway"]

    session = start(host, "sh")
    assert status_of(session, "git status") == 0 and not gateways()
    session.grant(remotes=["origin"], pushes=["agent/*"])
    assert status_of(session, "git push -q origin main:agent/x") == 0 and gateways()
    host.sandbox("revoke", "--remote", "origin", check=True)
    assert status_of(session, "git fetch origin 2>&1") == 128
    session.stop()


@pytest.mark.parametrize("level", ["full", "basic"])
def test_a_gateway_that_cannot_start_fails_only_gits_connection(host, forge, address, level):
    host.env["HTTPS_PROXY"] = "socks5://127.0.0.1:1080"
    script = "for n in 1 2; do git fetch origin; echo $?; done"
    result = host.run(script, *ORIGIN, "--observe", level, "-p", "unguarded")
    assert (result.returncode, result.stdout) == (0, "128\n128\n"), result.stderr
    assert "HTTPS_PROXY names a proxy that is not http://" in result.stderr
    assert "HTTPS_PROXY" in host.sandbox("log", check=True).stdout


def test_connections_that_no_gateway_takes_do_not_stall_the_observer(host, forge):
    """It reports each to the gateway, on a socket that holds a few hundred messages."""
    host.env["HTTPS_PROXY"] = "socks5://127.0.0.1:1080"
    script = """door=$(git config -l | grep -om1 'http://127.0.0.1:[0-9]*')
        curl -s "$door/[1-600]"; echo $door"""
    assert host.run(script, *ORIGIN, check=True).stdout.startswith("http://")


@pytest.mark.parametrize(
    "flags",
    [("--remote", "orign"), ("--remote", "ftp://a/b"), ("--push", "refs/tags/v*"), ("--push", "a..:b")],
)
def test_a_bad_rule_is_refused(host, forge, flags):
    assert flags[0] in host.run("true", *flags, refused=True).stderr


def test_explain_shows_remotes_and_pushes(host, forge):
    shown = host.sandbox("explain", *ORIGIN, "--push", "agent/*", check=True).stdout
    assert "git push agent/* to https://git.test/team/app (--push)" in shown


def test_the_prompt_shows_refs_and_commits(host, forge):
    host.git("commit", "-q", "--amend", "-m", "rewritten \x1b[2J")
    with Tmux(host) as tmux:
        tmux.start(SANDBOX, "run", *ORIGIN, "git", "push", "--force", "origin", "main")
        screen = tmux.wait_for("[n] no")
        assert "send this push?" in screen and "force refs/heads/main" in screen
        assert " start" in screen and " rewritten \\x1b[2J" in screen
        assert json.loads(host.sandbox("pending", "--json").stdout)[0]["kind"] == "push"
        tmux.type("y")
        tmux.wait_for("refs/heads/main (forced)")
    assert forge.refs()["refs/heads/main"].startswith("rewritten")


@pytest.mark.parametrize("level", ["basic", "light"])
def test_the_door_opens_at_every_level(host, forge, address, level):
    host.run("git fetch origin", *ORIGIN, "--observe", level, "-p", "unguarded", check=True)


def test_a_lookup_and_the_door_each_get_their_socket(host, forge):
    host.run("getent hosts before.test; git fetch origin && ! getent hosts after.test", *ORIGIN, check=True)
    assert {"before.test", "after.test"} <= {event["host"] for event in host.events(action="resolve")}


def test_with_no_helper_one_line_says_what_is_missing(host, forge):
    host.git("config", "--global", "--unset", "credential.helper")
    assert "a credential helper in your global git config" in said(host.run("git fetch origin", *ORIGIN))[0]


def test_no_login_goes_to_a_server_that_only_another_projects_bundle_vouches_for(host, forge):
    other = write(host.home / "other/ca.pem", (host.home / "private/forge.pem").read_text()).parent
    host.git("config", "--global", "http.https://git.test.sslCAInfo", other / "ca.pem")
    host.run("git fetch origin", *ORIGIN, check=True)
    host.sandbox("run", "true", cwd=other, check=True)
    forge.site.requests.clear()
    result = host.run("git fetch origin", *ORIGIN)
    assert f"the broker does not trust {other}/ca.pem" in result.stderr and not forge.site.requests
