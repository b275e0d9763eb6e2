"""The terms under which an event can be found. Filters and the index both go by these, so they agree."""

import os
from typing import Literal

from sandbox.record.rows import Record

Facet = Literal["kind", "outcome", "path", "moved folder", "host", "program"]
Term = tuple[Facet, str]


class TermReader:
    """Takes one session's events in order, since only an exec tells by what name a program was called."""

    def __init__(self) -> None:
        self._called: dict[int, str] = {}

    def terms(self, event: Record) -> list[Term]:
        kind, action = event["kind"], event["action"]
        terms: list[Term] = [("kind", kind)]
        if event["outcome"] == "blocked":
            terms.append(("outcome", "blocked"))
        if program := event.get("program"):
            terms.append(("program", program))
        if action == "exec" and (argv := event.get("argv")) and not f"{program}".endswith(f"/{argv[0]}"):
            self._called[event["seq"]] = argv[0]
        if called := self._called.get(event.get("process") or 0):
            terms.append(("program", called))
        if (path := event.get("path")) and action != "request":  # a request's is part of a URL
            terms.append(("path", path))
            if target := event.get("target"):
                terms.append(("path", os.path.normpath(os.path.join(os.path.dirname(path), target))))
                if action == "rename" and (event.get("folder") or event.get("exchange")):
                    terms += (("moved folder", path), ("moved folder", target))
        if kind == "network":
            for host in filter(None, (event.get("host"), event.get("address"))):
                terms += _host_terms(host.lower().removesuffix("."), event.get("port"))
        elif event.get("door") == "link" or event.get("about") == "host":
            host, _, port = event["subject"].lower().rpartition(":")
            terms += _host_terms(host.strip("[]"), port) if host else _host_terms(port, None)
        return terms


def _host_terms(host: str, port: object) -> list[Term]:
    with_port = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    return [("host", host), ("host", with_port)] if port else [("host", host)]
