"""Checks plain data against an annotation. pydantic and msgspec would, but are slow to import."""

from collections.abc import Mapping, Sequence
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

_LARGEST = {int: 2**64, float: 2**53}  # what the kernel's counters and clocks can take
_DEEPEST = 64


def has_type(value: object, hint: Any) -> bool:
    """A list passes for a tuple, as it must in JSON. A hint that is not known here takes any plain data."""
    if hint in (str, bool, type(None)):
        return isinstance(value, hint)
    if hint in (int, float):
        return isinstance(value, int | hint) and not isinstance(value, bool) and abs(value) < _LARGEST[hint]
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return any(has_type(value, each) for each in arguments)
    if origin is Literal:
        return value in arguments
    if origin in (list, Sequence) or (origin is tuple and arguments[-1] is ...):
        return isinstance(value, list | tuple) and all(has_type(each, arguments[0]) for each in value)
    if origin is tuple:
        items = value if isinstance(value, list | tuple) else ()
        return len(items) == len(arguments) and all(map(has_type, items, arguments))
    if origin in (dict, Mapping):
        return isinstance(value, dict) and all(has_type(each, arguments[1]) for each in value.values())
    try:
        check_bounds(value)
    except ValueError:
        return False
    return True


def check_bounds(document: object, deepest: int = _DEEPEST) -> None:
    """Raises ValueError for what parsers return but Python cannot print or walk."""
    level = [document]
    for _ in range(deepest):
        if any(isinstance(value, int) and value.bit_length() > 1024 for value in level):
            raise ValueError("holds a number that is too large")
        nested = [value for value in level if isinstance(value, dict | list)]
        level = [child for each in nested for child in (each.values() if isinstance(each, dict) else each)]
        if not level:
            return
    raise ValueError(f"nested too deeply (the limit is {deepest} levels)")
