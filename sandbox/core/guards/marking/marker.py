"""What the observer calls. A session may have an agent, a plain shell, or an agent started from the shell."""

from sandbox.core.guards.context import CallContext, CallHandler
from sandbox.core.guards.marking.agent import AgentMarker
from sandbox.core.guards.marking.door import read_knock
from sandbox.core.guards.marking.labels import BoundedLog, CheckpointLog
from sandbox.core.guards.marking.shell import ShellMarker
from sandbox.core.guards.tasks import Task
from sandbox.core.ipc.messages import ObserverStart
from sandbox.core.redact import Redactor


class Marker:
    def __init__(self, start: ObserverStart, context: CallContext, log: CheckpointLog | None) -> None:
        bounded, in_shell = BoundedLog(log, context.batch.append), start.is_plain_shell
        self._context = context
        self._agent = AgentMarker(context, bounded, start.agent, in_shell) if start.agent else None
        self._shell = ShellMarker(context, bounded, Redactor(start.secrets)) if in_shell and log else None
        self._markers = [each for each in (self._shell, self._agent) if each]

    def handlers(self) -> dict[str, CallHandler]:
        """They must come before those that save a file."""
        return self._shell.handlers() if self._shell else {}

    def tell(self, text: str) -> None:
        if self._agent:
            self._agent.notices.add(text)

    def vouches_for(self, task: Task, program: str, argv: list[str]) -> bool:
        return bool(self._agent and self._agent.vouches_for(task, program, argv))

    def executing(self, task: Task, argv: list[str]) -> None:
        for each in self._markers:
            each.executing(task, argv)

    def missing(self, task: Task, named: bytes, arguments: int) -> None:
        if knock := read_knock(self._context, task, named, arguments):
            for each in self._markers:
                each.knocked(task, *knock)
