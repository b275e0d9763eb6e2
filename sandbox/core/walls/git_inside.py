"""Git's settings inside: the user's name, and rules that keep masks out of commits."""

import os
import re

from sandbox.core.git.config import quote
from sandbox.core.git.repository import GitSettings
from sandbox.core.git.user import excludes_of
from sandbox.core.policy.reasons import OUTSIDE
from sandbox.core.walls.mounts import OURS, Mount, View

CONFIG = f"{OURS}/git/config"

_CARRIED = (
    "user.name",
    "user.email",
    "init.defaultbranch",
    "core.autocrlf",
    "pull.rebase",
    "push.autosetupremote",
)

# The filter answers with what the index already holds, so a mask never counts as a change.
_FIXED = f"""
[core]
excludesFile = {OURS}/git/ignore
attributesFile = {OURS}/git/attributes
[filter "sandbox-hidden"]
clean = git cat-file blob :%f
smudge = cat
required = true
"""


def add_git_settings(view: View, settings: GitSettings, project: str) -> None:
    config = _FIXED
    for key, value in settings.values.items():
        # Without its filter, git would commit large files in place of their pointers.
        if key in _CARRIED or key.startswith("filter.lfs."):
            section, _, name = key.rpartition(".")
            header = 'filter "lfs"' if section == "filter.lfs" else section
            config += f"[{header}]\n{name} = {quote(value)}\n"
    ignore = b"" if view.is_plantable(settings.values["core.excludesfile"]) else excludes_of(settings)
    attributes = ""
    for mount in view.mounts.values():
        if mount.hidden and mount.path.startswith(project + "/"):
            pattern = re.sub(r"[\\*?\[ ]", r"\\\g<0>", mount.path[len(project) :]).replace("\n", "?")
            ignore += os.fsencode(f"\n{pattern}\n")
            pattern += "/**" * (mount.kind == "empty")
            attributes += f"{quote(pattern)} filter=sandbox-hidden -text\n"
    files = {"config": os.fsencode(config), "ignore": ignore, "attributes": os.fsencode(attributes)}
    for name, data in files.items():
        view.add(Mount(f"{OURS}/git/{name}", "data", OUTSIDE, data=data))
