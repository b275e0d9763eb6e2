"""The project, the private home, and the paths that the user grants."""

import os
from collections.abc import Sequence

from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.git.repository import Repository
from sandbox.core.globs import absolute, within
from sandbox.core.linux import lookup
from sandbox.core.linux.links import follow_partly, real_path
from sandbox.core.policy.model import FilesystemSettings
from sandbox.core.policy.reasons import OUTSIDE, Reason
from sandbox.core.walls.mounts import OURS, Area, Mount, MountKind, View

SSH_AGENT = f"{OURS}/ssh-agent"


def add_project(view: View, project: str, repository: Repository | None, kind: MountKind) -> None:
    reason = Reason("read-only", 'filesystem.project = "read"') if kind == "read" else Reason("project")
    view.add(Mount(project, kind, reason, project, "project"))
    # A `.git` that is a link has nothing pointing back at it, so it could name any repository.
    if repository and not within(repository.common_dir, project) and not os.path.islink(f"{project}/.git"):
        add_repository(view, repository.common_dir, writable=kind == "write")


def add_repository(view: View, folder: str, writable: bool) -> None:
    """The project's repository, where that lies outside the project."""
    if writable:
        view.add(Mount(folder, "write", Reason("repository"), folder, "granted"))
    else:
        view.add(Mount(folder, "read", Reason("read-only", "the project's repository"), folder))


def make_parent_read_only(view: View, project: str) -> None:
    """Makes a write to `../file` fail, instead of landing in a private folder where nobody looks."""
    parent = os.path.dirname(project)
    holder = view.at(parent)
    in_use_by_tools = holder.area == "home" and parent[len(holder.path) :].startswith("/.")
    if holder.writable and not holder.is_host and holder.path != parent and not in_use_by_tools:
        view.add(Mount(parent, "empty", OUTSIDE, mode=0o755))


def add_grants(view: View, rules: FilesystemSettings, project: str, folders: Folders) -> list[str]:
    """Returns notes on the grants that name nothing."""
    notes = []
    staged = view.mounts[project].kind == "overlay"
    written = [absolute(rule.text, project, folders.home) for rule in rules.write]
    for kind, grants in (("read", rules.read), ("write", rules.write)):
        for rule in grants:
            trail, error = follow_partly(absolute(rule.text, project, folders.home))
            real, name = trail.real, f"{rule.source}: {rule.text}"
            refuse_ours(real, name, folders)
            for link, _ in trail.links:
                holders = [folder for folder in (project, *written) if link.startswith(folder + "/")]
                refuse_link_out_of(holders or view.folders_left(link, real), link, real, name)
            if error or not lookup.exists(real):
                if rule.origin == "flag":
                    raise SandboxError(f"{name} {why_missing(error)}")
                notes.append(f"{name} {why_missing(error)}, so it is not granted")
                continue
            if real in view.mounts and view.mounts[real].kind == "scratch":
                raise SandboxError(
                    f"{name}: {real} is private and holds the host's sockets; grant a path in it"
                )
            view.add_links(trail)
            area: Area = "project" if within(real, project) else "granted"
            if kind == "read" and not view.shows(real):
                view.add(Mount(real, "read", Reason("read grant", rule.text, rule.source), real, "granted"))
            elif kind == "write" and not view.lets_write(real) and not (staged and area == "project"):
                view.add(Mount(real, "write", Reason("write grant", rule.text, rule.source), real, area))
    return notes


def why_missing(error: OSError | None) -> str:
    return f"cannot be reached ({error.strerror})" if error else "does not exist"


def refuse_link_out_of(holders: Sequence[str], link: str, real: str, name: str) -> None:
    """`holders` are the folders above the link that a sandbox can write, or once could."""
    if holders and not any(within(real, folder) for folder in holders):
        raise SandboxError(
            f"{name}: {link} is a link that a sandbox could have planted. If you mean {real}, grant that path"
        )


def refuse_ours(real: str, name: str, folders: Folders) -> None:
    for ours in (folders.state, folders.config):
        if within(real, ours):
            raise SandboxError(f"{name}: {ours} is the sandbox's own folder, which no grant can show")
    if (
        within(real, "/proc")
        or (within(real, "/dev") and not real.startswith("/dev/shm/"))
        or within(real, OURS)
    ):
        raise SandboxError(f"{name}: /proc and /dev are private (for a GPU, set filesystem.gpu = true)")


def add_ssh_agent(view: View, socket: str | None) -> None:
    if not socket or not os.path.exists(socket):
        raise SandboxError("filesystem.ssh_agent is set, but SSH_AUTH_SOCK names no running agent")
    reason = Reason("read-only", "filesystem.ssh_agent")
    view.add(Mount(SSH_AGENT, "read", reason, real_path(socket), "granted"))
