"""Something on the host that a setting names, and without which that setting would not work inside."""

from typing import Literal, NamedTuple


class Need(NamedTuple):
    # `hooks` is a folder. A `file` is shown whatever it holds, and a `path` only if it is code or prose.
    kind: Literal["command", "hooks", "file", "path"]
    text: str  # a command line, or an absolute path
    named_by: str
    is_users_own: bool = (
        True  # else a sandbox or a repository could have chosen it, so it is only pointed out
    )
