"""Carries out git's own changes to a protected config, when they are harmless.

Git writes `config.lock` and renames it. The lock is read once, and those same bytes become the config.
"""

import os
import stat

from sandbox.core.git import config as gitconfig
from sandbox.core.linux.beneath import folder_on_host, open_beneath, read_regular
from sandbox.core.linux.links import real_path
from sandbox.core.walls.plan import MountPlan, PlanChange


class GitConfigs:
    def __init__(self, plan: MountPlan) -> None:
        self._plan, self._walled = plan, set(plan.view.mounts)
        self._at_launch: dict[str, bytes] = {}  # each walled config, from before its first change

    def follow(self, change: PlanChange) -> None:
        self._walled.update(mount.path for mount in change.mounts)

    def is_mediated(self, path: str) -> bool:
        plan = self._plan
        return (
            plan.view.lets_write(os.path.dirname(path))
            and not plan.view.at(path).hidden
            and plan.protection.git_role(path) == "config"
            and plan.protection.pattern_for(path) is None
        )

    def is_probe(self, path: str, current: int, wanted: int) -> bool:
        """`git init` flips the config's executable bit to learn whether modes work here."""
        return (
            stat.S_ISREG(current)
            and not (current ^ wanted) & 0o7777 & ~stat.S_IXUSR
            and self.is_mediated(path)
        )

    def chmod(self, path: str, mode: int) -> None:
        parent, name = os.path.split(path)
        with folder_on_host(parent) as folder, open(open_beneath(folder, name, os.O_NONBLOCK), "rb") as file:
            os.fchmod(file.fileno(), mode & 0o777)

    def proposal(self, path: str) -> tuple[bytes, str | None]:
        """The lock file's content, and the key that is wrong with it."""
        parent, name = os.path.split(path)
        with folder_on_host(parent) as folder:
            new = read_regular(folder, name + ".lock", gitconfig.SIZE_LIMIT)
            try:
                old = read_regular(folder, name, gitconfig.SIZE_LIMIT)
            except FileNotFoundError:
                old = b""
        return new, self.objection(path, old, new)

    def objection(self, path: str, old: bytes, new: bytes) -> str | None:
        def may_be_work_tree(named: str) -> bool:
            real = real_path(os.path.join(os.path.dirname(path), named))
            return "/modules/" in path and self._plan.view.lets_write(real)

        if objection := gitconfig.objection(old, new, may_be_work_tree):
            return objection
        is_walled = path in self._walled
        return gitconfig.diversion(self._at_launch.setdefault(path, old), new) if is_walled else None

    def commit(self, path: str, content: bytes) -> None:
        """The lock goes last, and holds the whole until then."""
        self.overwrite(path, content)
        with folder_on_host(os.path.dirname(path)) as folder:
            os.unlink(os.path.basename(path) + ".lock", dir_fd=folder)

    def overwrite(self, path: str, content: bytes) -> None:
        """Not by a rename: that would lift the file's wall, and the sandbox could have it done at will.

        So no step may leave a setting that nobody judged. Blank lines mean nothing to git. The file first
        grows by them, which is where a full disk fails. One write then covers all of the old text, whose tail
        could otherwise start in the middle of a comment.
        """
        parent, name = os.path.split(path)
        with folder_on_host(parent) as folder:
            fd = open_beneath(folder, name, os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK, 0o644)
            with open(fd, "wb") as file:
                size = file.seek(0, os.SEEK_END)
                file.write(b"\n" * (len(content) - size))
                file.flush()
                file.seek(0)
                file.write(content.ljust(size, b"\n"))
                file.truncate(len(content))
