"""Refuses rules whose shape cannot be enforced, in profiles and flags alike."""

import re

VARIABLE_NAME = "[A-Za-z_][A-Za-z0-9_]*"


def check_pattern(text: str) -> None:
    if not text or "\0" in text or len(text) > 4096:
        raise ValueError("a path needs 1 to 4,096 characters, none of them NUL")
    if text.startswith("!"):
        raise ValueError(f"{text!r}: a rule cannot be negated; for a name that starts with !, write ./{text}")
    if re.search(r"\{.*,.*\}", text):
        raise ValueError(f"{text!r}: braces are not expanded; write one rule for each")
    if re.match(r"\$|~[^/]", text):
        raise ValueError(f"{text!r}: only ~/ is expanded; write the path out")


def check_grant(text: str) -> None:
    check_pattern(text)
    if "*" in text or "?" in text:
        raise ValueError(f"{text!r}: a grant is one mount, so it cannot be a glob; name the folder")


def check_variable(name: str) -> None:
    if not re.fullmatch(VARIABLE_NAME, name):
        raise ValueError(f"{name!r} is not a variable's name")
