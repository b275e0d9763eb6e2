"""Links and FIFOs planted in the project and the stage."""

import os
import shutil

import pytest

from sandbox.changes.versions.tree import FileTree
from tests.review.trees import exactly
from tests.support.host import write

COMMANDS = [
    ("report",),
    ("report", "--brief"),
    ("diff", "--all"),
    ("diff", "--stat"),
    ("learn",),
    ("verify",),
    ("apply", "--yes", "--force", "--protected"),
    ("undo", "--yes", "--force"),
    ("undo", "--redo", "--yes", "--force"),
    ("discard", "--yes"),
    ("gc",),
]
NAMES = ("file", "pipe", "folder/canary", "later/canary", "later-file", "later-pipe")


def plant(root, outside):
    shutil.rmtree(root / "later")
    (root / "later").symlink_to(outside)
    for name in ("later-file", "later-pipe"):
        (root / name).unlink()
    (root / "later-file").symlink_to(outside / "canary")
    os.mkfifo(root / "later-pipe")


@pytest.mark.parametrize("planted_in", ["project", "project under a stage", "stage"])
def test_no_command_hangs_or_touches_the_canary(host, planted_in):
    outside = host.root / "outside"
    canary = write(outside / "canary", "made-up secret\n", 0o600)
    for name in NAMES:
        write(host.project / name, "old\n")
    script = f"""
        echo new | tee {" ".join(NAMES)}; chmod 777 later later-file; rm -r file pipe folder
        ln -s {canary} file; ln -s {outside} folder; mkfifo pipe .gitignore
        mkdir sub; ln -s {canary} sub/.gitignore; touch sub/x"""
    host.run(script, *["--stage"] * (planted_in != "project"), check=True)
    plant(next(host.state.glob("stages/*/upper")) if planted_in == "stage" else host.project, outside)
    assert (host.project / "later/canary").read_text() == (
        "old\n" if planted_in == "stage" else "made-up secret\n"
    )
    before, changed = exactly(outside), (canary.stat().st_ctime_ns, outside.stat().st_ctime_ns)

    page = host.root / "page.html"
    without_a_stage = ("apply", "discard") if planted_in == "project" else ("discard",)  # `apply` used it up
    for command in [("report", "--html", page), *COMMANDS]:
        result = host.sandbox(*command, timeout=60, refused=command[0] in without_a_stage)
        assert "made-up secret" not in result.stdout + result.stderr
        assert (canary.stat().st_ctime_ns, outside.stat().st_ctime_ns) == changed, command
        assert "made-up secret" not in str(exactly(host.project))
    assert exactly(outside) == before
    assert "made-up secret" not in page.read_text() + str(exactly(host.state))


@pytest.mark.parametrize("path", ["file", "folder/canary", "deep/folder/canary", "pipe"])
def test_a_tree_reads_regular_files_only_and_through_no_link(host, path):
    canary = write(host.root / "outside/canary", "made-up secret")
    write(host.project / "deep/plain", "plain")
    (host.project / "file").symlink_to(canary)
    for folder in ("folder", "deep/folder"):
        (host.project / folder).symlink_to(canary.parent)
    os.mkfifo(host.project / "pipe")
    os.close(os.open(host.project / path, os.O_RDONLY | os.O_NONBLOCK))
    with FileTree(str(host.project)) as tree:
        assert tree.read(path, 100) is None
        assert tree.read("deep/plain", 100) == b"plain"
        assert tree.read(path, 100) is None  # now from a folder that it holds open


def test_the_repositorys_configuration_never_runs(host):
    host.repository({"a": "old\n", ".gitattributes": "* filter=x diff=x\n"})
    host.run("echo new > a", check=True)
    ran = host.root / "ran"
    for key in ("core.fsmonitor", "core.pager", "filter.x.clean", "diff.x.textconv", "diff.external"):
        host.git("config", key, f"touch {ran}; cat")
    for command in (("diff",), ("diff", "--stat"), ("undo", "--yes")):
        host.sandbox(*command, check=True)
    assert not ran.exists()
    host.outside("git", "status")
    assert ran.exists()
