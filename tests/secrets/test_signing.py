"""Commits and tags are signed with a key that stays outside."""

import tempfile

import pytest

from tests.network.inside import fields, profile
from tests.support.forge import keygen, private_part, search_script, sign_with_ssh, stored
from tests.support.host import write

COMMIT = "git commit -q --allow-empty -m 'by the agent'"


@pytest.fixture
def ssh_key(host):
    host.repository()
    return sign_with_ssh(host)


@pytest.fixture
def gpg_key(host):
    host.repository()
    with tempfile.TemporaryDirectory(prefix="gpg") as folder:  # the agent's socket needs a short path
        host.env["GNUPGHOME"] = folder
        making = ("--quick-generate-key", "Test <test@example.com>", "ed25519")
        host.outside("gpg", "--batch", "--passphrase", "", *making, check=True)
        host.git("config", "--global", "commit.gpgSign", "true")
        yield folder
        host.outside("gpgconf", "--kill", "all")


def count_commits(host):
    return int(host.git("rev-list", "--count", "HEAD"))


@pytest.mark.parametrize("key", ["ssh_key", "gpg_key"])
def test_commits_and_tags_verify_on_the_host(host, request, key):
    request.getfixturevalue(key)
    result = host.run(f"{COMMIT} && git tag -s -m 'a release' v1", "--sign", check=True)
    host.git("verify-commit", "HEAD")
    host.git("verify-tag", "v1")
    assert host.outside("git", "verify-commit", "HEAD~").returncode
    assert fields(host.events(action="sign"), "object", "subject", "outcome") == [
        ("commit", "by the agent", "done"),
        ("tag", "a release", "done"),
    ]
    assert "unsigned" not in result.stderr


def test_the_key_stays_outside_and_signatures_can_be_checked_inside(host, ssh_key):
    secret = private_part(ssh_key)
    assert str(ssh_key) in host.outside("sh", "-c", search_script(host, secret, places="$HOME")).stdout
    script = f"{COMMIT} && git log -1 --format=%G? && {search_script(host, secret)}"
    assert host.run(script, *profile(host, "[git]\nsign = true")).stdout == "G\nsearched\n"
    assert not stored(host, secret)


@pytest.mark.parametrize(
    "payload",
    [
        "Pay the bearer.\n",
        "certificate version 0.1\npusher A <a@example.com> 1 +0000\n\n",
        f"tree {'a' * 40}\n\nwith no author\n",
    ],
)
def test_nothing_but_a_commit_or_a_tag_is_signed(host, ssh_key, payload):
    write(host.project / "letter", payload)
    arguments = f"-Y sign -n git -f {ssh_key} letter"
    result = host.run(f"$(git config gpg.ssh.program) {arguments}", "--sign")
    assert "signs only a commit or a tag" in result.stderr and not (host.project / "letter.sig").exists()
    assert fields(host.events(action="sign"), "outcome") == [("blocked",)]
    host.outside("sh", "-c", f"ssh-keygen {arguments}", check=True)


def test_the_sandbox_chooses_neither_the_key_nor_the_program(host, ssh_key):
    other = keygen(host, host.home / ".ssh/other")
    planted = write(host.project / "signer", f"#!/bin/sh\ntouch {host.root}/ran\n", 0o755)
    host.git("config", "user.signingKey", other)
    host.run(COMMIT, "--sign", check=True)
    host.git("verify-commit", "HEAD")
    host.git("config", "--global", "gpg.ssh.program", planted)
    assert "which a sandbox can write" in host.run(COMMIT, "--sign").stderr
    assert not (host.root / "ran").exists() and count_commits(host) == 2


def test_without_sign_even_a_quiet_launch_says_that_commits_go_unsigned(host, ssh_key):
    assert "--sign" in host.run(COMMIT, "-q", check=True).stderr
    host.git("config", "--global", "--unset", "commit.gpgSign")
    assert host.run(COMMIT, "-q", check=True).stderr == ""


@pytest.mark.parametrize(
    ("setting", "line"),
    [
        (("user.signingKey", ""), "nothing can be signed, since your git config names no user.signingKey"),
        (
            ("gpg.ssh.program", "no-such-signer"),
            "nothing can be signed, since no-such-signer is not installed",
        ),
        (("user.signingKey", "~/.ssh/lost"), "sandbox: cannot sign: "),
    ],
)
def test_a_commit_that_cannot_be_signed_is_not_made(host, ssh_key, setting, line):
    host.git("config", "--global", *setting)
    result = host.run(COMMIT, "--sign", "-q")
    assert result.returncode and line in result.stderr and count_commits(host) == 1


def test_a_locked_key_asks_for_no_passphrase(host, ssh_key):
    host.outside("ssh-keygen", "-p", "-N", "made-up-phrase", "-f", ssh_key, check=True)
    result = host.run(COMMIT, "--sign")
    assert "must be unlocked in its agent" in result.stderr and count_commits(host) == 1


def test_gpg_that_fails_gets_one_line(host, gpg_key):
    host.git("config", "--global", "user.signingKey", "nobody@example.com")
    result = host.run(COMMIT, "--sign")
    assert "sandbox: cannot sign: " in result.stderr and count_commits(host) == 1


def test_signing_needs_no_network(host, ssh_key):
    host.run(COMMIT, "--sign", "--net", "none", check=True)
    host.git("verify-commit", "HEAD")
