"""A session's network events, added up for each host."""

import re
from typing import Any

from sandbox.core.text import printable
from sandbox.record.rows import Record
from sandbox.report import wording

HOSTS_KEPT = 2000
_LOOPBACK = re.compile(r"localhost|::1?|0\.0\.0\.0|(::ffff:)?127[.\d]+")
_LOCALHOST = ("127.0.0.1", "::1")
_PORTS_KEPT = 2000
_LISTED = 10  # ports, programs or flags of one host


class Unserved:
    """Loopback is private, so a connection meant for the host is not blocked: it just finds nobody."""

    def __init__(self) -> None:
        self.first_tries: dict[int, Record] = {}  # by port
        self._served: set[int] = set()

    def add(self, record: Record) -> None:
        port, outcome = record.get("port"), record["outcome"]
        if not port or port in self._served:
            return
        if record["action"] == "listen" and outcome != "blocked":
            self._served.add(port)
            self.first_tries.pop(port, None)
        elif (
            outcome == "unconfirmed"
            and record.get("host") in _LOCALHOST
            and len(self.first_tries) < _PORTS_KEPT
        ):
            self.first_tries.setdefault(port, record)

    def ports(self) -> list[int]:
        return sorted(self.first_tries)[:_LISTED]


class Traffic:
    def __init__(self) -> None:
        self.listening: list[str] = []
        self.unserved = Unserved()
        self._hosts: dict[str, dict[str, Any]] = {}

    def state(self) -> dict[str, Any]:
        """What `restore` makes of it can be shown, but not added to."""
        hosts = [host | {"by_port": list(host["by_port"].values())} for host in self._hosts.values()]
        return {"hosts": hosts, "listening": self.listening, "unserved": self.unserved.ports()}

    def restore(self, state: dict[str, Any]) -> None:
        for host in state["hosts"]:
            self._hosts[host["host"]] = host | {"by_port": {use["port"]: use for use in host["by_port"]}}
        self.listening = state["listening"]
        self.unserved.first_tries = {port: {} for port in state["unserved"]}

    def add(self, record: Record) -> bool:
        """Says whether the event was about a host outside the sandbox."""
        action, blocked = record["action"], record["outcome"] == "blocked"
        self.unserved.add(record)
        if action == "listen" and not blocked:
            _remember(self.listening, wording.endpoint(record))
            return False
        name = record.get("host") or record.get("address")
        if not name or (action == "connect" and not record.get("rule") and _LOOPBACK.fullmatch(name)):
            return False  # a unix socket, or the sandbox talking to itself
        if name not in self._hosts and len(self._hosts) >= HOSTS_KEPT:
            name = "other hosts"
        host = self._hosts.get(name) or self._hosts.setdefault(name, _new_host(name))
        _remember(host["ports"], record.get("port"))
        _remember(host["programs"], wording.base_name(record["program"]))
        if blocked:
            _remember(host["rules"], record.get("rule"))
            _remember(host["flags"], printable(record.get("allow") or ""))
        elif _is_failure(record):
            _remember(host["failed_ports"], record.get("port"))
        _count(host, record)
        if (port := record.get("port")) or blocked or _is_failure(record):
            port = port if port in host["ports"] else None
            _count(host["by_port"].setdefault(port, {"port": port, **_new_counts()}), record)
        return True

    def hosts(self) -> list[dict[str, Any]]:
        """By volume. `allow` holds the options of `run` that would allow what was refused."""
        ordered = sorted(self._hosts.values(), key=lambda host: -host["sent"] - host["received"])
        return [
            {key: value for key, value in host.items() if key != "flags"}
            | {"allow": " ".join(host["flags"]) or None, "by_port": list(host["by_port"].values())}
            for host in ordered
        ]


def _is_failure(record: Record) -> bool:
    """Not an agent's keyless probe of the broker, nor a lookup of a type that we never answer."""
    return record["outcome"] == "failed" and bool(record.get("rule")) and record.get("status") != 401


def _count(counts: dict[str, Any], record: Record) -> None:
    if record["outcome"] == "blocked":
        counts["refused"] += 1
    elif _is_failure(record):
        counts["failed"] += 1
        _remember(counts["errors"], record.get("error"))
    elif record["action"] == "close":
        counts["sent"] += record.get("sent") or 0
        counts["received"] += record.get("received") or 0
    elif record["action"] == "request":
        counts["requests"] += 1
    elif record["action"] == "connect":
        counts["connections"] += 1


def _new_counts() -> dict[str, Any]:
    counts = dict.fromkeys(("connections", "requests", "sent", "received", "refused", "failed"), 0)
    return counts | {"errors": []}


def _new_host(name: str) -> dict[str, Any]:
    lists: dict[str, list[Any]] = {key: [] for key in ("rules", "failed_ports", "flags")}
    return {"host": name, "ports": [], "programs": [], **_new_counts(), **lists, "by_port": {}}


def _remember(values: list[Any], value: object) -> None:
    if value and value not in values and len(values) < _LISTED:
        values.append(value)
