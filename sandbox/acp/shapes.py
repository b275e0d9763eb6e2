"""Copies a value field by field along a shape, so that whatever the shape does not name is left behind.

    {"id!": str, "tags": [str]}    an object; `!` marks a field that it must have
    [shape]                        a list; an item that does not fit is left out
    (shape, shape)                 the first that fits
    {"a", "b"}                     one of these strings
    str, int, float, bool          a value of that type
    a function                     takes the value and `ProjectPaths`; returns the copy or raises ShapeError

An optional field that does not fit is left out too. One that is null stays null.
"""

import errno
import os
from typing import Any

from sandbox.core.globs import within
from sandbox.core.linux.links import resolve

MOST_LOOKUPS = 20_000
_PATH_MAX = 4096
_NO_FIT = object()  # not None, which is JSON's null

ValueShape = Any


class ShapeError(Exception):
    pass


class ProjectPaths:
    """Judges the paths of one message. Best effort: a link can be swapped before the editor looks."""

    def __init__(self, project: str) -> None:
        self._project = project
        self._lookups = 0

    def real(self, path: object) -> str:
        """Where the path leads on the host, if that is in the project."""
        if isinstance(path, str) and path.startswith("/") and len(path) < _PATH_MAX and path.isprintable():
            real = resolve(path, self._readlink)
            if within(real, self._project) and real.isprintable():
                return real
        raise ShapeError("a path is outside the project")

    def _readlink(self, step: str) -> str | None:
        self._lookups += 1
        if within(self._project, step):
            return None
        # Not even looked at: below an automounter, that alone would reach the network.
        if not within(step, self._project) or self._lookups > MOST_LOOKUPS:
            raise ShapeError("a path is outside the project")
        try:
            return os.readlink(step)
        except OSError as error:
            if error.errno in (errno.EINVAL, errno.ENOENT):
                return None
            raise


def copied(value: Any, shape: ValueShape, paths: ProjectPaths) -> Any:
    if isinstance(shape, dict):
        return _copied_object(value, shape, paths)
    if isinstance(shape, list):
        if not isinstance(value, list):
            raise ShapeError("a list is missing")
        return [copy for item in value if (copy := _attempt(item, shape[0], paths)) is not _NO_FIT]
    if isinstance(shape, tuple):
        for choice in shape:
            if (copy := _attempt(value, choice, paths)) is not _NO_FIT:
                return copy
    elif isinstance(shape, set):
        if isinstance(value, str) and value in shape:
            return value
    elif isinstance(shape, type):
        if type(value) is shape or (shape is float and type(value) is int):
            return value
    else:
        return shape(value, paths)
    raise ShapeError("it is of a kind that is not passed on")


def _copied_object(value: Any, shape: dict[str, ValueShape], paths: ProjectPaths) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ShapeError("an object is missing")
    copy: dict[str, Any] = {}
    for marked, inner in shape.items():
        name, is_required = marked.removesuffix("!"), marked.endswith("!")
        given = value.get(name)
        if given is None and not is_required:
            if name in value:
                copy[name] = None
        elif (field := _attempt(given, inner, paths)) is not _NO_FIT:
            copy[name] = field
        elif is_required:
            raise ShapeError(f"its `{name}` is missing, or is of a kind that is not passed on")
    return copy


def _attempt(value: Any, shape: ValueShape, paths: ProjectPaths) -> Any:
    try:
        return copied(value, shape, paths)
    except (ShapeError, OSError):  # a path that cannot be looked at is not known to be in the project
        return _NO_FIT
