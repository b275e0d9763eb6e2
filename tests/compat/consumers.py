"""Reading the product as another program would: what is new is passed over, and nothing may go missing."""

import json
from pathlib import Path

PROGRAMS = Path(__file__).with_name("programs")


def python(host, *arguments, **options):
    """The interpreter in which this host's version of the product is installed."""
    return host.outside(Path(host.program).with_name("python"), "-I", *arguments, **{"check": True} | options)


def printed_json(host, *arguments, **options):
    text = host.sandbox(*arguments, "--json", **{"check": True} | options).stdout
    return [json.loads(line) for line in text.splitlines()] if arguments[0] == "log" else json.loads(text)


def lost(old, new, where=""):
    """What a reader of the JSON `old` would miss in `new`. Objects may have gained keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        gone = [f"{where}.{key} is gone" for key in old if key not in new]
        return gone + [
            line for key in old if key in new for line in lost(old[key], new[key], f"{where}.{key}")
        ]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [line for n, item in enumerate(old) for line in lost(item, new[n], f"{where}[{n}]")]
    return [] if type(old) is type(new) and old == new else [f"{where} was {old!r}, and is {new!r}"]
