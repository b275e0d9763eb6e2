"""Puts a session together: the core's supervisor, with its files, its terminal and its plugins."""

import contextlib
import os
import socket
from collections.abc import Sequence
from functools import partial

from sandbox.core.errors import SandboxError
from sandbox.core.linux.descriptors import point_at_nothing
from sandbox.core.linux.process import close_all_but
from sandbox.core.policy.model import FilesystemSettings
from sandbox.core.redact import Redactor, fingerprints
from sandbox.core.supervisor.interfaces import LaunchPlan, SharedTerminal
from sandbox.core.supervisor.loop import Loop
from sandbox.core.supervisor.run import Run
from sandbox.core.supervisor.spawner import Spawner
from sandbox.core.supervisor.worker_process import describe_failure
from sandbox.core.walls.plan import MountPlan
from sandbox.session.files import StoredSession
from sandbox.session.interrupted import settle_restores
from sandbox.session.launch_request import CallerInfo
from sandbox.session.prepare import Prepared, current_policy, make_plan, require_plugins


def supervise(prepared: Prepared, caller_info: CallerInfo, spawner: Spawner, caller: socket.socket) -> None:
    close_all_but([caller.fileno(), spawner.requests, spawner.complaints, *caller_info.pipes])
    for line in settle_restores(prepared.folders, prepared.project):
        with contextlib.suppress(OSError):
            os.write(2, os.fsencode(f"{line}\n"))  # not among the notes, which --quiet drops
    loop, console, plugins = Loop(), None, None
    if plugin_names := list(dict.fromkeys(rule.text for rule in prepared.policy.session.plugins)):
        from sandbox.session.plugin_host import PluginHost

        require_plugins(prepared.policy)
    if caller_info.terminal_streams:
        from sandbox.terminal.console import Console

        console = Console(loop, caller_info.size, caller_info.settings)
    slave = console.slave if console else None
    stdin, stdout, stderr = (
        os.dup(slave if slave and fd in caller_info.terminal_streams else fd) for fd in range(3)
    )
    # From here on, only the command holds the caller's pipes, and nobody here holds its terminal.
    point_at_nothing(0, 1, 2)
    with contextlib.ExitStack() as undo:
        try:
            files = StoredSession(prepared, undo)
            launch = _plan(prepared, files, caller_info)
            run = Run(loop, launch, files, spawner, (stdin, stdout, stderr), slave, _import_the_rest)
        except OSError as error:
            raise SandboxError(describe_failure("launch", error)) from None
        finally:
            for fd in (stdin, stdout, stderr):
                os.close(fd)
        undo.pop_all()
    from sandbox.core.supervisor.supervisor import Caller, Supervisor

    if plugin_names:
        plugins = PluginHost(plugin_names, files.folder)
    asked = Caller(caller, caller_info.outlives_caller, caller_info.heard_kinds)
    Supervisor(loop, run, asked, console, plugins, partial(_new_console, loop)).serve()


def _new_console(loop: Loop, size: tuple[int, ...]) -> SharedTerminal:
    from sandbox.terminal.console import Console

    return Console(loop, size, None)


def _import_the_rest() -> None:
    """What a launch needs only once the command runs."""
    import sandbox.core.supervisor.supervisor  # noqa: F401


def _plan(prepared: Prepared, files: StoredSession, caller_info: CallerInfo) -> LaunchPlan:
    policy, network, has_terminal = prepared.policy, prepared.network, bool(caller_info.terminal_streams)
    mounts = make_plan(prepared, files.home, files.overlay, has_terminal, files.path)
    secrets = fingerprints((prepared.environ, policy.environment.set), network.secrets)
    files.register(Redactor(secrets))
    notes = [*prepared.notes, *mounts.notes]
    if os.path.exists(f"{prepared.folders.of_project(prepared.project)}/held"):
        from sandbox.session.held import launch_notes

        notes += launch_notes(prepared.folders.state, mounts)

    def plan_with(rules: FilesystemSettings, searched: Sequence[str]) -> MountPlan:
        changed = prepared._replace(policy=policy._replace(filesystem=rules))
        return make_plan(changed, files.home, files.overlay, has_terminal, files.path, searched)

    return LaunchPlan(
        policy=policy,
        mounts=mounts,
        network=network,
        secrets=secrets,
        folders=prepared.folders,
        environ=prepared.environ,
        notes=notes,
        read_policy=partial(current_policy, prepared),
        plan_with=plan_with,
        pipes=caller_info.pipes,
    )
