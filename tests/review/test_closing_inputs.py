"""The recorder closes a session with no environment, and with no view of the home or of other sessions."""

import os
import shutil

from sandbox.changes.diff import closing
from sandbox.changes.diff.closing_inputs import gather
from sandbox.changes.versions import ledger
from sandbox.core.folders import Folders
from sandbox.core.git.user import global_excludes
from sandbox.core.policy.model import HistorySettings
from sandbox.record import sessions
from tests.support.host import write


def test_closing_needs_nothing_more_once_its_inputs_are_gathered(host, monkeypatch):
    write(host.home / ".gitconfig", "[core]\nexcludesFile = ~/rules\n")
    write(host.home / "rules", "*.log\n")
    write(host.project / "a", "old\n")
    host.run("echo staged >> a", "--stage", check=True)
    ((first, _),) = sessions.every(Folders.of(host.env))
    write(host.project / "a", "mine\n")
    host.run("touch b.log", "--in-stage", first.id, check=True)
    folder, info = sessions.every(Folders.of(host.env))[0]

    inputs = gather(folder, info, global_excludes(str(host.home), host.env))
    for gone in (first.path, host.home / "rules", host.home / ".gitconfig", ledger.location(folder)):
        (shutil.rmtree if os.path.isdir(gone) else os.unlink)(gone)
    with monkeypatch.context() as patched:
        patched.setattr(os, "environ", {})
        list(closing.close(folder, HistorySettings().originals_budget, False, inputs))
    found = {entry.path: (entry.owner, entry.ignored) for entry in ledger.read(folder) if entry.changed}
    assert found == {"a": ("both", False), "b.log": ("session", True)}
