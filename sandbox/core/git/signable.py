"""Tells a commit or a tag from all else that the same key could sign, such as a file or a push. No I/O."""

import re
from typing import Literal

LONGEST_SIGNABLE = 1 << 20

_ID = rb"(?:[0-9a-f]{40}|[0-9a-f]{64})\n"
_PERSON = rb"[^\n<>]*+<[^\n<>]*+> [0-9]{1,20} [+-][0-9]{4}\n"
_COMMIT = re.compile(
    rb"tree %s(?:parent %s)*+author %scommitter %s(?:[a-z][a-z0-9-]*+ [^\n]*+\n(?: [^\n]*+\n)*+)*+\n"
    % (_ID, _ID, _PERSON, _PERSON)
)
_TAG = re.compile(rb"object %stype (?:commit|tag|tree|blob)\ntag [^\n]++\ntagger %s\n" % (_ID, _PERSON))


def signable(payload: bytes) -> tuple[Literal["commit", "tag"], str] | None:
    """Its type, and the first line of its message."""
    if len(payload) > LONGEST_SIGNABLE or b"\0" in payload:
        return None
    if not (head := _COMMIT.match(payload) or _TAG.match(payload)):
        return None
    subject = payload[head.end() :][:200].partition(b"\n")[0].decode(errors="replace")
    return "commit" if head.re is _COMMIT else "tag", subject
