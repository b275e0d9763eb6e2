"""What a session's record cannot show, so that "nothing" claims no more than was watched."""

from sandbox.core.policy.model import PAUSING_FILE_CALLS
from sandbox.record.rows import Record
from sandbox.record.sessions import Info


def watched_secrets(info: Info, start: Record) -> bool:
    return info.observe != "basic" and bool(start.get("watches_secrets"))


def unwatched(info: Info, start: Record) -> list[str]:
    level, mounts = info.observe, start.get("plan", {}).get("mounts", ())
    parts = {
        "attempts on secrets": not watched_secrets(info, start),
        "reads of other files, and so of a secret that no command line names": level != "reads",
        "who changed each file, refused writes, and changes outside the project": level
        not in PAUSING_FILE_CALLS,
        "short processes": level == "basic",
        "what was sent to the allowed hosts": bool(start.get("network")),
        "changes in private folders": any(mount["rule"].startswith("private folder") for mount in mounts),
    }
    return [what for what, applies in parts.items() if applies]
