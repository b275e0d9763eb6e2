"""Download caches start from the host's, which is never written."""

import json
import os
import tomllib

import pytest

from sandbox.core.policy.settings import KINDS
from tests.support.held import paused, tree
from tests.support.host import write
from tests.support.isolation import CHECKOUT

TABLE = tomllib.loads((CHECKOUT / "bwrap/caches.toml").read_text())


def test_the_hosts_cache_is_read_and_never_written(host):
    cache = write(host.home / ".cargo/registry/crate", "cached\n").parent
    write(host.home / ".cargo/credentials.toml", "canary")
    script = "cd ~/.cargo/registry; cat crate ../cred*; echo poison > crate; echo new > new"
    assert host.run("cat ~/.cargo/registry/crate").stdout == ""
    assert host.run(script, "--cache", "cargo", check=True).stdout == "cached\n"
    assert tree(cache) == {"crate": "cached\n"} and not host.report()["changes"]
    write(cache / "later", "later\n")
    assert host.run("cat ~/.cargo/registry/*", "--cache", "cargo").stdout == "poison\nlater\nnew\n"
    (other := host.home / "other").mkdir()
    assert host.run("cat ~/.cargo/registry/crate", "--cache", "cargo", cwd=other).stdout == "cached\n"
    assert [each["path"] for each in json.loads(host.sandbox("private", "--json").stdout)] == [str(cache)]
    host.sandbox("private", "--remove", cache, "--yes", check=True)
    assert host.run("cat ~/.cargo/registry/crate", "--cache", "cargo").stdout == "cached\n"
    host.outside("sh", "-c", script, check=True)
    assert tree(cache)["crate"] == "poison\n"


def test_a_variable_moves_it_and_two_sessions_use_it_at_once(host):
    write(host.root / "moved/wheel", "cached\n")
    host.env["UV_CACHE_DIR"] = str(host.root / "moved")
    first = paused(host, "echo first > ~/.cache/uv/x; read go; cat ~/.cache/uv/x", "--cache", "uv")
    assert (
        host.run("echo second > ~/.cache/uv/x; cat ~/.cache/uv/*", "--cache", "uv").stdout
        == "cached\nsecond\n"
    )
    assert first.communicate("\n")[0] == "first\n" and os.listdir(host.root / "moved") == ["wheel"]


def test_bad_names_and_places(host):
    assert "is not one of pip" in host.run("true", "--cache", "nope", refused=True).stderr
    assert "has no pip cache" in host.run("true", "--cache", "pip", check=True).stderr
    moved = {"PIP_CACHE_DIR": str(host.home)}
    assert "far more than a cache" in host.run("true", "--cache", "pip", env=moved, refused=True).stderr


@pytest.mark.pure
def test_each_name_is_in_the_table():
    with pytest.raises(ValueError, match=f"one of {', '.join(TABLE)}$"):
        KINDS["cache"].checked("nope")


@pytest.mark.fetched_tools
def test_pre_commit_uses_the_hosts_environments_with_no_network(host):
    """A hook from a repository that the sandbox cannot reach."""
    host.env["PATH"] = f"{CHECKOUT}/.venv/bin:{host.env['PATH']}"
    hooks = host.home / "hooks"
    write(hooks / "check", '#!/bin/sh\n! grep -q bad "$@"\n', 0o755)
    write(
        hooks / ".pre-commit-hooks.yaml",
        "- {id: check, name: check, entry: check, language: script, files: txt}\n",
    )
    host.outside(
        "sh",
        "-ec",
        "git init -q; git add -A; git commit -qm x; git tag v1; git tag v2",
        cwd=hooks,
        check=True,
    )
    config = f"repos:\n- {{repo: {hooks}, rev: v1, hooks: [{{id: check}}]}}\n"
    host.repository({".pre-commit-config.yaml": config})
    commit = "for text in bad good$$; do echo $text > a.txt; git add -A; git commit -qm x >&2; echo $?; done"
    for version in ("v1", "v2"):  # the second is installed after the sandbox has its own copy of the index
        write(host.project / ".pre-commit-config.yaml", config.replace("v1", version))
        host.outside("pre-commit", "install", "--install-hooks", check=True)
        before = (host.home / ".cache/pre-commit/db.db").read_bytes()
        result = host.run(commit.replace("$$", version))
        assert result.stdout == "1\n0\n", result.stderr
        assert (host.home / ".cache/pre-commit/db.db").read_bytes() == before
