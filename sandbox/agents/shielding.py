"""Keeps the sandbox from changing the agent's real settings, whose hooks run on the host."""

import errno
import os
from collections.abc import Iterator

from sandbox.agents.user_settings import UserSettings
from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.globs import absolute, within
from sandbox.core.policy.model import Policy, Rule


def shield(policy: Policy, settings: UserSettings, project: str, folders: Folders) -> Policy:
    """Protects real settings that links have put in a writable place, such as a dotfiles project."""
    name, filesystem = policy.agent["name"], policy.filesystem
    grants = (absolute(rule.text, project, folders.home) for rule in filesystem.write)
    writable = [project, *map(os.path.realpath, grants)]

    def is_writable(path: str) -> bool:
        return any(within(path, folder) for folder in writable)

    for folder in policy.agent.get("state", ()):
        if is_writable(f"{folders.home}/{folder}"):
            raise SandboxError(
                f"this would let {name} write the real ~/{folder}, whose hooks run on the host; "
                "choose a narrower --project or --write"
            )
    targets = filter(is_writable, map(os.path.realpath, _real_settings(policy, settings)))
    protect = [Rule(path, f"{name}: your own settings") for path in dict.fromkeys(targets)]
    hide = []
    if file := policy.agent.get("sign_in", {}).get("file"):
        real = os.path.realpath(settings.location(file))
        hide = [Rule(real, f"{name}: your own sign-in")] if is_writable(real) else []
    return policy._replace(
        filesystem=filesystem._replace(
            protect=(*filesystem.protect, *protect), hide=(*filesystem.hide, *hide)
        )
    )


def _real_settings(policy: Policy, settings: UserSettings) -> Iterator[str]:
    """The state folders, the settings, and the links in a folder of skills or the like.

    A link that leads nowhere counts too, since the sandbox could make its target.
    """
    entries = list(settings.entries())
    for entry in (*policy.agent.get("state", ()), *entries):
        location = settings.location(entry)
        try:
            os.lstat(location)
            yield location
            if entry in entries:
                yield from [each.path for each in os.scandir(location) if each.is_symlink()]
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                raise SandboxError(
                    f"{location}: {error.strerror}, so what it links to cannot be protected; "
                    "fix it or move it away"
                ) from None
