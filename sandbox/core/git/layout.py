"""Which files of a git folder have which role. Names are in lower case."""

import re
from typing import Literal

GitRole = Literal["hooks", "config", "pointer"]

CONFIGS = ("config", "config.worktree")
POINTERS = ("commondir", "gitdir")
WITH_A_ROLE = ("hooks", *CONFIGS, *POINTERS)
NESTS = ("worktrees", "modules")  # they hold further git folders
DATA = ("objects/", "refs/", "logs/")  # nothing in these has a role

_WITH_A_ROLE = re.compile(
    r"(?:modules/.+?/)??(?:worktrees/[^/]+/)?"
    r"(?:(?P<hooks>hooks(?:/.*)?)|(?P<config>config(?:\.worktree)?)|(?P<pointer>commondir|gitdir))",
    re.DOTALL,
)
_SUBMODULE_DATA = re.compile(r"modules/.+/(?:refs|objects)/", re.DOTALL)  # a branch may be named `config`


def role_of(inside: str) -> GitRole | None:
    """Of a path that is relative to a git folder."""
    match = _WITH_A_ROLE.fullmatch(inside)
    if not match or _SUBMODULE_DATA.match(inside):
        return None
    if match["hooks"]:
        return None if inside.endswith(".sample") else "hooks"
    return "config" if match["config"] else "pointer"
