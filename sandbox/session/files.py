"""What a running session keeps on disk: its folder, its stage and its private home."""

import contextlib
import os
import time
from typing import TYPE_CHECKING

from sandbox.core.errors import REFUSED, SandboxError
from sandbox.core.linux import locks
from sandbox.core.linux.beneath import remove_tree
from sandbox.core.redact import Redactor
from sandbox.record import sessions
from sandbox.session.prepare import Prepared, private_home

if TYPE_CHECKING:
    from sandbox.agents.home import AgentHome

_STORE_SIGNATURE = b"SQLite format 3\0"


class StoredSession:
    def __init__(self, prepared: Prepared, undo: contextlib.ExitStack) -> None:
        """`undo` removes what was made, if the launch fails."""
        self._prepared = prepared
        self.folder, self.lock = sessions.create(prepared.folders)
        undo.callback(remove_tree, self.folder.path)
        self.id, self.path = self.folder.id, self.folder.path
        self.shared_store = self.folder.shared_store
        with contextlib.suppress(FileExistsError):  # the recorder can be given only a folder that exists
            os.mkdir(self.shared_store, 0o700)
        self.stage: str | None = None
        self.overlay = self._open_stage(undo)
        self._agent_home: AgentHome | None = None
        self.home = self._make_home()

    def register(self, redactor: Redactor) -> None:
        """Lists the session. Its name is checked and taken in one step, so no two launches share it."""
        prepared, name = self._prepared, self._prepared.options.name
        self._info = sessions.Info(
            id=self.id,
            project=prepared.project,
            command=[redactor.text(word) for word in prepared.command],
            started=time.time(),
            name=name,
            observe=prepared.policy.session.observe,
            stage=self.stage,
            agent=prepared.policy.agent.get("name"),
        )
        if not name:
            self.folder.save(self._info)
            return
        with open(locks.hold(f"{prepared.folders.state}/names.lock")):
            for folder, info in sessions.every(prepared.folders):
                is_rival = (info.name, info.project, info.ended) == (name, prepared.project, None)
                if is_rival and locks.is_held(folder.lock):
                    raise SandboxError(
                        f"--name: session {info.id} is running as {name!r}; stop it, or choose another name"
                    )
            self.folder.save(self._info)

    def tick(self) -> None:
        if self._agent_home:
            self._agent_home.tick()

    def store_problem(self) -> str | None:
        """The recorder would not notice: it writes through its descriptors and reads from its cache."""
        try:
            with open(self.folder.store, "rb", buffering=0) as store:
                if store.read(len(_STORE_SIGNATURE)) == _STORE_SIGNATURE:
                    return None
            what = "damaged"
        except FileNotFoundError:
            what = "deleted"
        return f"its record was {what} ({self.path}), so nothing more could be recorded"

    def settle_restore(self) -> str | None:
        if not os.path.lexists(self.folder.restoring):
            return None
        from sandbox.changes.restore.settling import settle_if_abandoned

        return settle_if_abandoned(self.folder, is_dying=True)

    def release_home(self) -> None:
        if self._agent_home:
            with contextlib.suppress(OSError, SandboxError):
                self._agent_home.close()

    def prepare_to_close(self) -> None:
        """Loads what `close` needs, while the recorder makes its closing pass."""
        import sandbox.session.history  # noqa: F401

    def mark_failed(self, message: str) -> None:
        """In place of a recorder that could not close the record."""
        with contextlib.suppress(OSError):
            remove_tree(f"{self.path}/fresh")
            self.folder.save(self._info._replace(status=REFUSED, reason="failed", message=message))

    def close(self) -> list[str]:
        from sandbox.session.history import collect

        os.close(self.lock)
        return collect(self._prepared.folders, self._prepared.policy.history)

    def _open_stage(self, undo: contextlib.ExitStack) -> tuple[str, str] | None:
        options, folders, project = self._prepared.options, self._prepared.folders, self._prepared.project
        if not (options.stage or options.in_stage):
            return None
        from sandbox.changes.diff.closing import ensure_ledger
        from sandbox.changes.stage import stages

        earlier = sessions.find(folders, options.in_stage, project) if options.in_stage else None
        stage = stages.open_stage(folders, project, self.id, earlier, ensure_ledger)
        self.stage = stage.name
        if stage.name == self.id:
            undo.callback(stages.remove, folders, stage.name)
        return stage.upper, stage.work

    def _make_home(self) -> str:
        prepared = self._prepared
        folders = prepared.folders
        home = f"{self.path}/fresh/home" if prepared.options.fresh_home else private_home(prepared)
        os.chmod(folders.made(*os.path.relpath(home, folders.state).split("/")), 0o700)
        if prepared.policy.agent:
            from sandbox.agents.home import AgentHome, AgentWork

            work = AgentWork(prepared.project, prepared.cwd, prepared.command, prepared.options.conversations)
            self._agent_home = AgentHome(
                prepared.policy, folders, home, prepared.environ, prepared.network, work
            )
            prepared.notes.extend(self._agent_home.notes)
            return self._agent_home.path
        return home
