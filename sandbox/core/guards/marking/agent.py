"""An agent's checkpoints: one at each prompt, and one at each shell command that its model chose.

An agent starts shells for many reasons, and they can look alike. So each exec gives its process a role,
which forks inherit, and only an exec by the agent itself can be the model's command:

    the agent                           AGENT
      sh -c /run/sandbox/hook prompt    OUR_HOOK      knocks: a prompt checkpoint
      git status                        HOUSEKEEPING  it may become the shell tool; what it forks may not
      sh -c 'npx server'                OTHER         an MCP server: the agent feeds its standard input
      sh -c make                        OTHER         a command checkpoint
        sh -c 'cc a.c'                  OTHER

All of this goes by names and patterns, which a program can imitate. It gains a checkpoint, or loses one.
"""

import contextlib
import os
import re
from collections.abc import Mapping
from typing import Any

from sandbox.core.guards.context import CallContext
from sandbox.core.guards.marking.door import PendingNotices, parse_event
from sandbox.core.guards.marking.labels import BoundedLog
from sandbox.core.guards.tasks import COMMAND_PID, Task
from sandbox.core.policy.hooks import HOOK, HOOK_SCRIPT, is_our_hook
from sandbox.core.policy.housekeeping import Housekeeping

OTHER, AGENT, HOUSEKEEPING, OUR_HOOK, USERS_SHELL = range(5)


class AgentMarker:
    """`in_shell`: the session's command is a plain shell, in which the user may start the agent."""

    def __init__(
        self, context: CallContext, log: BoundedLog, agent: Mapping[str, Any], in_shell: bool
    ) -> None:
        self.notices = PendingNotices()
        self._context, self._log, self._in_shell = context, log, in_shell
        self._name, self._patterns = agent.get("name"), Housekeeping(agent)
        self._hooks: Mapping[str, Mapping[str, Any]] = agent.get("hooks", {})
        self._feeds_helpers = agent.get("feeds_helpers", False)
        self._detaches_commands = agent.get("detaches_commands", False)
        self._agents_input = b""

    def vouches_for(self, task: Task, program: str, argv: list[str]) -> bool:
        """Our own hook needs no rule. A program that merely takes its name does."""
        if not (self._hooks and task.process.role in (AGENT, OUR_HOOK) and is_our_hook(argv)):
            return False
        if argv[0] == HOOK:
            return program == HOOK and self._context.paths.read(HOOK) == HOOK_SCRIPT
        folder, name = os.path.split(argv[0])
        shells = [f"{each}/{name}" for each in (folder, "/bin", "/usr/bin") if each in ("/bin", "/usr/bin")]
        return any(self._context.paths.real(task, shell.encode()) == os.fsencode(program) for shell in shells)

    def executing(self, task: Task, argv: list[str]) -> None:
        process = task.process
        is_named = bool(argv) and os.path.basename(argv[0]) == self._name
        if process.inner_pid == COMMAND_PID and process.actor is None and self._in_shell:
            process.role = USERS_SHELL
        elif process.role == USERS_SHELL and not is_named:
            pass
        elif process.inner_pid == COMMAND_PID or (is_named and process.role in (USERS_SHELL, AGENT)):
            process.role, self._agents_input = AGENT, self._input_of(task)
        elif process.role == AGENT or (process.role == HOUSEKEEPING and process.executed):
            process.role = self._started_by_agent(task, argv)
        elif not (process.role == OUR_HOOK and is_our_hook(argv)):
            process.role = OTHER

    def _started_by_agent(self, task: Task, argv: list[str]) -> int:
        if self._patterns.is_housekeeping(argv):
            return OUR_HOOK if is_our_hook(argv) else HOUSEKEEPING
        if self._feeds_helpers:
            source = self._input_of(task)
            if source != self._agents_input and source.startswith((b"pipe:", b"socket:")):
                return OTHER
        if (command := self._patterns.chosen_command(argv)) is None:
            return AGENT  # perhaps the agent proper, started by its launcher
        if not self._detaches_commands or task.leads_its_group():
            self._log.mark("command", command)
        return OTHER

    def _input_of(self, task: Task) -> bytes:
        with contextlib.suppress(OSError):
            return self._context.paths.of_descriptor(task, 0)
        return b""

    def knocked(self, task: Task, name: str, text: str) -> None:
        hook = self._hooks.get(name, {})
        if task.process.role != OUR_HOOK or not ("prompt" in hook or self.notices):
            return
        event = parse_event(text)
        if any(event.get(key) for key in hook.get("skip_if", ())):
            return
        if "prompt" in hook:
            words = given if isinstance(given := event.get(hook["prompt"]), str) else ""
            if not any(re.match(pattern, words) for pattern in hook.get("not_typed", ())):
                self._log.mark("prompt", words)
        if "reply" in hook and self.notices:
            with contextlib.suppress(OSError):
                self.notices.hand_to(task, hook["reply"])
