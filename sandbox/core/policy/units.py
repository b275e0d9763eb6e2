"""Durations and sizes as people write them."""

import re

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_NUMBER = r"\d{1,15}(?:\.\d{1,9})?"


def parse_duration(text: str) -> float:
    compact = text.lower().replace(" ", "")
    if re.fullmatch(_NUMBER, compact):
        compact += "s"
    part = f"({_NUMBER})(ms|[smhd])"
    if re.fullmatch(f"(?:{part})+", compact) and (
        seconds := sum(float(number) * _SECONDS[unit] for number, unit in re.findall(part, compact))
    ):
        return seconds
    raise ValueError(f"{text!r} is not a duration above zero, such as 90s, 15m, 1h30m or 30d")


def parse_size(text: str) -> int:
    """`GiB` and a bare `G` count in 1024s, `GB` in 1000s."""
    match = re.fullmatch(f"({_NUMBER})(?:([kmgt])(ib|i|b)?|b)?", text.lower().replace(" ", ""))
    if not match:
        raise ValueError(f"{text!r} is not a size, such as 500MB or 4GiB")
    number, prefix, suffix = match.groups()
    base = 1000 if suffix == "b" else 1024
    return int(float(number) * base ** (" kmgt".index(prefix) if prefix else 0))
