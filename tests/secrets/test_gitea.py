"""The real Gitea, which repeats the user's login in its LFS replies and hands out tokens over ssh."""

import json
import os

import pytest

from tests.network.inside import fields
from tests.support.forge import PASSWORD, Gitea, private_part, search_script, stored
from tests.support.version_control import use_recent_tools

pytestmark = pytest.mark.fetched_tools

ADDRESSES = {"https": "https://git.test/me/app.git", "ssh": "forge:me/app.git"}


@pytest.fixture(params=ADDRESSES)
def gitea(request, host, internet):
    with Gitea(host, internet) as server:
        server.address = ADDRESSES[request.param]
        server.api("user/repos", name="app", private=True)
        host.repository()
        host.git("remote", "add", "origin", server.address)
        server.flags = *use_recent_tools(host), "--remote", "origin"
        host.git("lfs", "install")
        host.git("lfs", "track", "*.bin")
        host.git("add", "-A")
        host.git("commit", "-qm", "with LFS")
        host.git("push", "-q", "origin", "main")
        yield server


def test_large_files_go_both_ways_and_no_login_comes_inside(host, gitea):
    (host.project / "large.bin").write_bytes(content := os.urandom(3 << 20))
    script = f"""
        export GIT_TRACE=/tmp/trace GIT_TRANSFER_TRACE=1 GIT_CURL_VERBOSE=1 LFS_DEBUG_HTTP=1; exec 2>/tmp/said
        git switch -qc agent/x && git add large.bin && git commit -qm large && git push -q origin agent/x &&
        git clone -q -b agent/x {gitea.address} /tmp/clone && cmp large.bin /tmp/clone/large.bin && echo same
        git push -q origin agent/x:main || echo refused
        grep -q '"actions"' /tmp/said || echo 'the replies were not traced'
        {search_script(host, PASSWORD, private_part(gitea.key))}; grep -a 'eyJhbGciOi' /tmp/said /tmp/trace
    """
    result = host.run(script, *gitea.flags, "--push", "agent/*")
    assert result.stdout.endswith("same\nrefused\nsearched\n"), result.stdout
    assert fields(host.events(action="push"), "ref", "outcome") == [
        ("refs/heads/agent/x", "done"),
        ("refs/heads/main", "blocked"),
    ]
    host.git("clone", "-q", "-b", "agent/x", gitea.address, host.root / "clone")
    assert (host.root / "clone/large.bin").read_bytes() == content and not stored(host, PASSWORD)

    asking = f"curl -s -u me:{PASSWORD} -H 'Accept: application/vnd.git-lfs+json' "
    asking += f"{ADDRESSES['https']}/info/lfs/objects/batch"
    batch = {"operation": "upload", "objects": [{"oid": "a" * 64, "size": 1}]}
    assert "Basic " in host.outside("sh", "-c", f"{asking} -d '{json.dumps(batch)}'").stdout

    (host.project / "more.bin").write_bytes(b"more")
    result = host.run("git add more.bin && git commit -qm more && git lfs push origin agent/x", *gitea.flags)
    assert result.returncode and "upload 1 LFS object" in result.stderr
