"""The desktop's own programs. Each runs from a fork of the supervisor, which does not wait for it."""

import os
import signal
import subprocess
from collections.abc import Callable, Sequence
from typing import NoReturn

from sandbox.core.errands.forks import detach
from sandbox.core.errands.programs import HostPrograms
from sandbox.core.errors import SandboxError
from sandbox.core.linux import process
from sandbox.core.supervisor.interfaces import LaunchPlan
from sandbox.core.supervisor.loop import Loop

LARGEST_IMAGE = 32 << 20
# How a file of each type begins. Some owners of the clipboard give their text for whatever type is asked.
IMAGE_TYPES = {
    "image/png": b"\x89PNG",
    "image/jpeg": b"\xff\xd8\xff",
    "image/gif": b"GIF8",
    "image/webp": b"RIFF",
    "image/bmp": b"BM",
}
_SECONDS = 10
_OPENER_SECONDS = 2  # to fail in; a browser that it starts may run for as long as it likes


def in_background(
    loop: Loop, launch: LaunchPlan, work: Callable[[HostPrograms], bytes], client: int | None = None
) -> None:
    """The `client` gets 0 and the result, or 1 and what went wrong."""
    if not (pid := os.fork()):
        _work(launch, work, client)
    ended = process.pidfd_open(pid)

    def reap() -> None:
        loop.watch(ended)
        os.close(ended)
        os.waitpid(pid, 0)

    loop.watch(ended, reap)


def _work(launch: LaunchPlan, work: Callable[[HostPrograms], bytes], client: int | None) -> NoReturn:
    try:
        detach("sandbox-desktop", [] if client is None else [client])
        signal.signal(signal.SIGALRM, lambda *_: os.killpg(0, signal.SIGKILL))  # a program that hangs too
        signal.alarm(_SECONDS)
        try:
            reply = b"0" + work(HostPrograms(launch.mounts.view, launch.folders, launch.environ, _SECONDS))
        except (SandboxError, OSError) as error:
            reply = b"1" + os.fsencode(str(error))
        if client is not None:
            os.set_blocking(client, True)
            with open(client, "wb") as line:
                line.write(reply)
    finally:
        os._exit(0)


def notify(title: str, body: str, programs: HostPrograms) -> bytes:
    as_text = body.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("\\", "\\\\")
    programs.run(["notify-send", "--app-name=sandbox", "--", title, as_text], "a notification")
    return b""


def open_link(url: str, programs: HostPrograms) -> bytes:
    programs.check_paths_in(programs.environ.get("BROWSER", ""), "$BROWSER")
    argv = [programs.find("xdg-open", "a link"), url]
    opener = subprocess.Popen(argv, cwd="/", env=programs.environ)  # our own streams lead nowhere
    try:
        if status := opener.wait(_OPENER_SECONDS):
            raise SandboxError(f"the host's xdg-open ended with status {status}; open the link yourself")
    except subprocess.TimeoutExpired:
        pass
    return b""


def image_types(programs: HostPrograms) -> bytes:
    listed = programs.run(_clipboard(programs, None), "pasting").output.decode(errors="replace").split()
    return "".join(f"{each}\n" for each in IMAGE_TYPES if each in listed).encode()


def image(kind: str, programs: HostPrograms) -> bytes:
    with open(process.memfd_create("image"), "r+b") as file:
        programs.run(_clipboard(programs, kind), "pasting", stream=file.fileno())
        file.seek(0)
        data = file.read(LARGEST_IMAGE + 1)
    if not data.startswith(IMAGE_TYPES[kind]) or len(data) > LARGEST_IMAGE:
        raise SandboxError(f"the clipboard holds no {kind} of at most {LARGEST_IMAGE >> 20} MiB")
    return data


def _clipboard(programs: HostPrograms, kind: str | None) -> Sequence[str]:
    """With no `kind`, it lists them."""
    if "WAYLAND_DISPLAY" in programs.environ:
        return ["wl-paste", *(["--type", kind] if kind else ["--list-types"])]
    return ["xclip", "-selection", "clipboard", "-o", "-t", kind or "TARGETS"]
