"""The commands that take a part of a session back, quoted for a shell and good from any folder."""

import os
import shlex

from sandbox.report.phrases import Part


def of_session(session: Part) -> str:
    if session["stage"]:
        return command("discard", session)
    return command("undo", session, *["--to 0"] * (session["state"] == "running"))


def command(verb: str, session: Part, *words: object, path: str | None = None) -> str:
    where = ("--path", _quoted(os.path.normpath(f"{session['project']}/{path}"))) if path is not None else ()
    return " ".join(("sandbox", verb, session["id"], *map(str, words), *where))


def _quoted(word: str) -> str:
    """What cannot be shown is spelled as bytes, in the `$'…'` of bash, zsh and POSIX 2024."""
    if word.isprintable():
        return shlex.quote(word)
    spelled = (chr(b) if 32 <= b < 127 and b not in b"\\'!" else f"\\{b:03o}" for b in os.fsencode(word))
    return f"$'{''.join(spelled)}'"
