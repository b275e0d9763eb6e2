"""What each worker is told at its start, and what it may still touch from then on."""

import os
import sys
from collections.abc import Iterable

from sandbox.core.folders import PACKAGE, WORKBENCH
from sandbox.core.gateway.plan import NetworkPlan
from sandbox.core.gateway.planning import add_host_settings
from sandbox.core.git.user import global_excludes
from sandbox.core.ipc.channel import LONGEST_MESSAGE
from sandbox.core.ipc.codec import encode
from sandbox.core.ipc.events import SessionStart
from sandbox.core.ipc.messages import GatewaySecrets, GatewayStart, ObserverStart, RecorderStart
from sandbox.core.linux.landlock import (
    MAKE_REG,
    READ,
    READ_FILE,
    REFER,
    REMOVE,
    REMOVE_FILE,
    RESOLVE_UNIX,
    TRUNCATE,
    WRITE,
    WRITE_FILE,
)
from sandbox.core.linux.links import real_path_so_far
from sandbox.core.linux.process import memfd_create
from sandbox.core.policy.cache import shipped_table
from sandbox.core.redact import Redactor
from sandbox.core.supervisor.interfaces import LaunchPlan, SessionFiles
from sandbox.core.supervisor.spawner import own_import_path
from sandbox.core.walls.confinement import Confinement
from sandbox.core.walls.launch import ProcessTree
from sandbox.core.walls.mounts import Area
from sandbox.core.walls.planning import is_plain_shell
from sandbox.core.walls.seccomp import Filters

_FOR_CHECKPOINTS = ("name", "shell_tool", "housekeeping", "detaches_commands", "feeds_helpers", "hooks")


class Briefing:
    def __init__(self, launch: LaunchPlan, files: SessionFiles, filters: Filters, tree: ProcessTree) -> None:
        self._launch, self._files, self._filters, self._tree = launch, files, filters, tree
        self._table = shipped_table(launch.folders, "workers.toml")
        self._level = launch.policy.session.observe

    def for_observer(self) -> ObserverStart:
        policy, network = self._launch.policy, self._launch.network
        saved_areas: list[Area] = ["granted"] if self._files.stage else ["project", "granted"]
        return ObserverStart(
            init_pid=self._tree.init_pid,
            confinement=Confinement(self._filters.workers["observer"]),
            plan=self._launch.mounts.outline(),
            level=self._level,
            commands=policy.commands,
            numbers=dict(self._filters.numbers),
            own_execs=self._tree.own_execs,
            has_gateway=network.needs_gateway,
            secrets=self._launch.secrets,
            session=self._files.path,
            originals_budget=policy.history.originals_budget,
            saved_areas=[] if self._level == "light" else saved_areas,
            agent={key: policy.agent[key] for key in _FOR_CHECKPOINTS if key in policy.agent},
            is_plain_shell=is_plain_shell(self._launch.mounts.command),
            door_port=network.git.door.port if network.git and not network.needs_gateway else None,
            host_ports=network.network.host_ports,
            brokered_remotes=network.brokered_remotes,
            floor_hosts=tuple(rule for rule in policy.network.deny if rule.is_floor),
        )

    def for_recorder(self) -> RecorderStart:
        """It writes its session's folder and the store. To quarantine, it removes where the sandbox can."""
        plan = self._launch.mounts
        shown = [mount for mount in plan.view.mounts.values() if mount.is_host and mount.area != "outside"]
        stage = [os.path.dirname(plan.overlay[0])] if plan.overlay else []
        paths = [(path, READ) for path in (*self._own_code(), *self._table["read"]["recorder"], *stage)]
        paths += [(mount.path, READ | REMOVE * (mount.kind == "write")) for mount in shown]
        paths.append((self._files.path, READ | WRITE))
        paths.append((self._launch.folders.made(WORKBENCH), READ | REMOVE))  # see linux/detours.py
        # It links files in and out. Landlock lets no link gain a right, so the rights on files are the same.
        paths.append(
            (self._files.shared_store, READ_FILE | WRITE_FILE | TRUNCATE | MAKE_REG | REMOVE_FILE | REFER)
        )
        # With no paused calls, the recorder is the one that looks at processes.
        confinement = Confinement(
            self._filters.workers["recorder"], None if self._level == "basic" else paths
        )
        return RecorderStart(
            init_pid=self._tree.init_pid,
            confinement=confinement,
            plan=plan.outline(),
            level=self._level,
            secrets=self._launch.secrets,
            session=self._files.path,
            first_event=self._first_event(),
            ignore_rules=global_excludes(self._launch.folders.home, self._launch.environ),
        )

    def network_for_gateway(self) -> NetworkPlan:
        """With the host's proxy and certificates, which a launch with no network has not read.

        Raises SandboxError.
        """
        launch, network = self._launch, self._launch.network
        is_unread = not (network.needs_gateway or network.network.switched_off)
        return add_host_settings(network, launch.environ, launch.mounts.project) if is_unread else network

    def for_gateway(self, network: NetworkPlan, has_open_door: bool) -> GatewayStart:
        """It writes no file, and reads only what finds names and checks certificates."""
        from sandbox.core.gateway.relay.link import link_requests

        # A network manager replaces the file that this link leads to.
        resolver = os.path.dirname(real_path_so_far("/etc/resolv.conf"))
        certificates = [*network.read, *network.authorities]
        readable = [*self._own_code(), *self._table["read"]["gateway"], resolver, "/etc/hosts", *certificates]
        readable += [os.path.dirname(network.sign_ins.vault)] if network.sign_ins else []
        paths = [(path, READ) for path in readable]
        paths += [(path, RESOLVE_UNIX) for path in self._table["connect"]["gateway"]]
        return GatewayStart(
            init_pid=self._tree.init_pid,
            confinement=Confinement(self._filters.workers["gateway"], paths),
            helper_filter=self._filters.workers["socket maker"],
            network=network.network,
            link=link_requests(self._launch.folders) if network.can_grant_hosts else [],
            authorities=network.authorities,
            door=network.git.door if network.git else None,
            access=network.access,
            sign_ins=network.sign_ins,
            trusts_at_once=network.trusts_at_once,
            is_late=not network.needs_gateway,
            has_open_door=has_open_door,
        )

    def secrets_for_gateway(self, network: NetworkPlan) -> int:
        """A file in memory. With a registry's CA bundle, they would not fit into a socket."""
        from sandbox.core.gateway.proxy_settings import proxy_variables

        file = memfd_create("secrets")
        keys = [credential.for_gateway() for credential in network.brokered]
        proxies = proxy_variables(self._launch.environ) if network.proxies else {}
        os.pwrite(file, encode(GatewaySecrets(keys, proxies, network.logins), LONGEST_MESSAGE), 0)
        return file

    def _own_code(self) -> Iterable[str]:
        """Not all of Python's prefix, which may be the user's ~/.local."""
        libraries = os.environ.get("LD_LIBRARY_PATH", "").split(":")
        installed = [*own_import_path()[:-1], f"{sys.base_prefix}/lib", f"{sys.base_prefix}/ssl"]
        return filter(os.path.isabs, [PACKAGE, *installed, *libraries, *self._table["read"]["everyone"]])

    def _first_event(self) -> SessionStart:
        policy, plan = self._launch.policy, self._launch.mounts
        event = SessionStart(
            command=list(plan.command),
            cwd=plan.cwd,
            project=plan.project,
            observe=self._level,
            agent=dict(policy.agent),
            stage=self._files.stage,
            plan=plan.for_record(),
            network=self._launch.network.describe(),
            commands={
                key: value if key == "default" else [rule.text for rule in value]
                for key, value in policy.commands._asdict().items()
            },
            layers=list(policy.layers),
            originals_budget=policy.history.originals_budget,
        )
        Redactor(self._launch.secrets).clean(event)  # before it leaves this process
        return event
