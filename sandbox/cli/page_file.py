"""Writes the file that `--html` names."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

from sandbox.cli.streams import open_output
from sandbox.core.errors import SandboxError
from sandbox.core.linux.beneath import open_beneath
from sandbox.core.policy.project import find_project


def write_page(name: str, sandboxed: str | None, parts: Iterable[str]) -> None:
    """`-` is standard output.

    In the project that was `sandboxed`, or the current one, a link or FIFO may lie at the name or above it.
    """
    if name == "-":
        with open_output("utf-8") as output:
            output.writelines(parts)
        return
    path = Path(os.path.abspath(name))
    # Outside a repository the current folder counts as a project. If `/` did, we would replace /dev/null.
    projects = {sandboxed} | ({find_project(os.getcwd())} - {"/"})
    project = next((above for above in reversed(path.parents) if os.path.realpath(above) in projects), None)
    try:
        with _replace(project, path) if project else open(path, "w", encoding="utf-8") as file:
            file.writelines(parts)
    except OSError as error:
        links = " (links in the project are not followed)" if project else ""
        raise SandboxError(f"cannot write {name}: {error.strerror}{links}") from None


def _replace(project: Path, path: Path) -> TextIO:
    with contextlib.ExitStack() as descriptors:
        root = os.open(project, os.O_PATH)
        descriptors.callback(os.close, root)
        folder = open_beneath(root, str(path.parent.relative_to(project)), os.O_RDONLY | os.O_DIRECTORY)
        descriptors.callback(os.close, folder)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path.name, dir_fd=folder)
        fd = os.open(path.name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder)
        return open(fd, "w", encoding="utf-8")
