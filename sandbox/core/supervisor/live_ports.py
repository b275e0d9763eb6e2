"""The host ports and the published ports of a running session."""

from collections.abc import Sequence

from sandbox.core.errors import SandboxError
from sandbox.core.ipc.events import Grantable
from sandbox.core.ipc.messages import PortPair, PortsServed, WantPorts
from sandbox.core.policy.model import Rule
from sandbox.core.policy.shapes import port_sides
from sandbox.core.supervisor.run import Run, describe_port

MOST_PORTS = 256


class LivePorts:
    def __init__(self, run: Run) -> None:
        self._plan = run.launch.network
        network = self._plan.network
        published = dict.fromkeys(PortPair(*port_sides(each)) for each in network.publish)
        self.wanted = WantPorts(network.host_ports, tuple(published))
        self.published = run.published  # as `wanted` has them, with the numbers that they got

    def listed(self) -> list[tuple[Grantable, str]]:
        published: list[tuple[Grantable, str]] = [
            ("publish", f"{host}:{inside}") for host, inside in self.published
        ]
        return [*(("host port", str(port)) for port in self.wanted.host_ports), *published]

    def after(self, is_grant: bool, rules: Sequence[tuple[Grantable, Rule]]) -> WantPorts:
        """What is wanted once these rules are granted or revoked. Raises SandboxError."""
        host_ports, published = list(self.wanted.host_ports), list(self.wanted.published)
        for about, rule in rules:
            if about == "host port":
                port = _parsed(about, rule.text).host
                if is_grant:
                    host_ports.append(port)
                elif port in self.wanted.host_ports:
                    host_ports = [each for each in host_ports if each != port]
                else:
                    raise self._not_open(about, rule.text)
            elif about == "publish":
                pair = _parsed(about, rule.text)
                found = self._published_as(pair, by_either_side=not is_grant and ":" not in rule.text)
                if is_grant:
                    published += [] if found else [pair]
                elif found:
                    published = [each for each in published if each not in found]
                else:
                    raise self._not_open(about, rule.text)
        wanted = WantPorts(tuple(dict.fromkeys(host_ports)), tuple(dict.fromkeys(published)))
        if is_grant and wanted != self.wanted:
            self._check(wanted)
        return wanted

    def take(self, wanted: WantPorts, served: PortsServed) -> list[str]:
        """Returns a line for each port that is newly published. Raises SandboxError."""
        if served.error:
            raise SandboxError(served.error)
        new = [each for each in served.published if each not in self.published]
        self.wanted, self.published = wanted, served.published
        return list(map(describe_port, new))

    def _published_as(self, pair: PortPair, by_either_side: bool) -> list[PortPair]:
        """The wanted ports that `pair` names, as they were asked for or as they came out."""
        return [
            wanted
            for wanted, real in zip(self.wanted.published, self.published, strict=True)
            if pair in (wanted, real) or (by_either_side and pair.host in real)
        ]

    def _not_open(self, about: Grantable, text: str) -> SandboxError:
        listed = ", ".join(each for kind, each in self.listed() if kind == about) or "none"
        return SandboxError(
            f"nothing to revoke: {_flag(about)} {text} is not open (this session's: {listed})"
        )

    def _check(self, wanted: WantPorts) -> None:
        if len(wanted.host_ports) + len(wanted.published) > MOST_PORTS:
            raise SandboxError(f"a session can have {MOST_PORTS} ports open")
        publish = tuple(f"{host}:{inside}" for host, inside in (*wanted.published, *self.published))
        network = self._plan.network._replace(host_ports=wanted.host_ports, publish=publish)
        self._plan._replace(network=network).check_ports()


def _flag(about: str) -> str:
    return f"--{about.replace(' ', '-')}"


def _parsed(about: str, text: str) -> PortPair:
    try:
        if about == "host port" and not text.isdecimal():
            raise ValueError(f"{text!r} is not a port from 1 to 65535")
        return PortPair(*port_sides(int(text) if text.isdecimal() else text))
    except ValueError as error:
        raise SandboxError(f"{_flag(about)}: {error}") from None
