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
from sandbox.session.order import CallerTies
from sandbox.session.prepare import Prepared, current_policy, make_plan, require_plugins


def supervise(prepared: Prepared, ties: CallerTies, spawner: Spawner, caller: socket.socket) -> None:
    close_all_but([caller.fileno(), spawner.requests, spawner.complaints, *ties.pipes])
    for line in settle_restores(prepared.folders, prepared.project):
        with contextlib.suppress(OSError):
            os.write(2, os.fsencode(f"{line}\n"))  # not among the notes, which --quiet drops
    loop, console, plugins = Loop(), None, None
    if plugin_names := list(dict.fromkeys(rule.text for rule in prepared.policy.session.plugins)):
        from sandbox.session.plugin_host import PluginHost

        require_plugins(prepared.policy)
    if ties.terminal_streams:
        from sandbox.terminal.console import Console

        console = Console(loop, ties.size, ties.settings)
    slave = console.slave if console else None
    stdin, stdout, stderr = (
        os.dup(slave if slave and fd in ties.terminal_streams else fd) for fd in range(3)
    )
    # From here on, only the command holds the caller's pipes, and nobody here holds its terminal.
    point_at_nothing(0, 1, 2)
    with contextlib.ExitStack() as undo:
        try:
            files = StoredSession(prepared, undo)
            run = Run(
                loop,
                _plan(prepared, files, bool(console))._replace(pipes=ties.pipes),
                files,
                spawner,
                (stdin, stdout, stderr),
                slave,
                _import_the_rest,
            )
        except OSError as error:
            raise SandboxError(describe_failure("launch", error)) from None
        finally:
            for fd in (stdin, stdout, stderr):
                os.close(fd)
        undo.pop_all()
    from sandbox.core.supervisor.supervisor import Caller, Supervisor

    if plugin_names:
        plugins = PluginHost(plugin_names, files.folder)
    asked = Caller(caller, ties.outlives_caller, ties.heard_kinds)
    Supervisor(loop, run, asked, console, plugins, partial(_new_console, loop)).serve()


def _new_console(loop: Loop, size: tuple[int, ...]) -> SharedTerminal:
    from sandbox.terminal.console import Console

    return Console(loop, size, None)


def _import_the_rest() -> None:
    """What a launch needs only once the command runs."""
    import sandbox.core.supervisor.supervisor  # noqa: F401


def _plan(prepared: Prepared, files: StoredSession, has_terminal: bool) -> LaunchPlan:
    policy, network = prepared.policy, prepared.network
    mounts = make_plan(prepared, files.home, files.overlay, has_terminal, files.path)
    secrets = fingerprints((prepared.environ, policy.environment.set), network.secrets)
    files.register(Redactor(secrets))
    notes, read_policy = [*prepared.notes, *mounts.notes], partial(current_policy, prepared)
    if os.path.exists(f"{prepared.folders.of_project(prepared.project)}/held"):
        from sandbox.session.held import launch_notes

        notes += launch_notes(prepared.folders.state, mounts)

    def plan_with(rules: FilesystemSettings, searched: Sequence[str]) -> MountPlan:
        changed = prepared._replace(policy=policy._replace(filesystem=rules))
        return make_plan(changed, files.home, files.overlay, has_terminal, files.path, searched)

    return LaunchPlan(
        policy, mounts, network, secrets, prepared.folders, prepared.environ, notes, read_policy, plan_with
    )
