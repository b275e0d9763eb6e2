"""A plugin written against the released interface. It prints what it was given, into its log."""

import json

from sandbox.plugins import Answer, Info, Plugin, Record, Request


class Audit(Plugin):
    def __init__(self, session: Info) -> None:
        super().__init__(session)
        self.events: list[Record] = []
        self.requests: list[list[object]] = []

    def on_event(self, event: Record) -> None:
        self.events.append(event)

    def on_request(self, request: Request) -> Answer | None:
        self.requests.append([request.kind, request.subject, request.rule, request.grant, request.program])
        return "once" if request.subject == "/usr/bin/touch yes" else "no"

    def close(self) -> None:
        session = self.session
        described = [session.id, session.name, session.project, session.command, session.agent]
        print(
            json.dumps({"session": described, "events": self.events, "requests": self.requests}), flush=True
        )
