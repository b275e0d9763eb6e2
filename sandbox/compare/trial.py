"""One agent's attempt: its run in a new stage, then the check in a throw-away copy of that stage."""

import os
import shlex
import subprocess
import threading
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from sandbox import api
from sandbox.changes.stage import stages
from sandbox.compare.activity import AgentActivity
from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.policy.layers import load_policy
from sandbox.core.policy.options import Options
from sandbox.core.policy.project import choose_project

OUTPUT_KEPT = 4000  # bytes, from the end

TrialStatus = Literal["passed", "check failed", "agent failed", "not run"]


class TrialResult(NamedTuple):
    """One row of the comparison, as `compare --json` prints it."""

    agent: str
    result: TrialStatus
    reason: str | None = None
    session: str | None = None
    status: int | None = None
    seconds: float | None = None
    files: int = 0
    added: int = 0
    removed: int = 0
    commands: int = 0  # that the model chose
    processes: int = 0
    hosts: Sequence[str] = ()
    blocked: Sequence[dict[str, Any]] = ()
    context: Sequence[str] = ()
    notes: Sequence[str] = ()  # what `sandbox run` would have printed at the start
    output: str = ""
    check_session: str | None = None
    check_status: int | None = None
    check_output: str = ""

    @property
    def passed(self) -> bool:
        return self.result == "passed"

    @property
    def blocked_count(self) -> int:
        return sum(act["count"] for act in self.blocked)


class Trial:
    """`agent` is a command, perhaps with arguments of its own. `stop` may be called from another thread."""

    def __init__(self, agent: str, prompt: str, check: str, options: Options) -> None:
        self._agent = agent
        self._prompt = prompt
        self._check = check
        self._options = options._replace(stage=True, quiet=True)
        self._folders = Folders.of()
        self._lock = threading.Lock()
        self._session: api.Session | None = None
        self._stopped = False

    def run(self) -> TrialResult:
        outcome = TrialResult(self._agent, "not run")
        try:
            outcome = self._run_agent()
            return outcome if outcome.result == "agent failed" else self._run_check(outcome)
        except (SandboxError, OSError) as error:
            return outcome._replace(reason=str(error))

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
        if self._session:
            self._session.stop()

    def _run_agent(self) -> TrialResult:
        command, auto = self._command()
        session, ending, output = self._complete(command, self._options._replace(auto=auto, observe="reads"))
        report, activity = session.report(), AgentActivity(session.events())
        totals = report["totals"]
        reached = [host for host in report["hosts"] if host["sent"] or host["requests"]]
        blocked = [item for item in report["attention"] if item["kind"] in ("blocked", "quarantined")]
        return TrialResult(
            self._agent,
            "agent failed" if ending.status else "check failed",
            reason=_failure("the agent", ending, output),
            session=session.id,
            status=ending.status,
            seconds=round(report["session"]["duration"], 2),
            files=totals["files"] + totals["deleted"],
            added=totals["added"],
            removed=totals["removed"],
            commands=activity.commands,
            processes=totals["commands"],
            hosts=[host["host"] for host in reached],
            blocked=[{key: item[key] for key in ("action", "subject", "rule", "count")} for item in blocked],
            context=activity.context,
            notes=[*session.notes, *activity.notes],
            output=output,
        )

    def _command(self) -> tuple[list[str], bool]:
        """The headless command line, and whether the agent has an --auto."""
        try:
            program, *arguments = shlex.split(self._agent)
        except ValueError:
            raise SandboxError(f"--agent {self._agent!r} is empty, or has an unclosed quote") from None
        cwd = os.getcwd()
        project = choose_project(self._options.project, os.path.realpath(cwd), self._folders)
        agent = load_policy(self._options, [program], project, cwd, self._folders).agent
        if not agent.get("headless"):
            raise SandboxError(f"no profile gives {program} a headless form; `sandbox profiles` lists them")
        headless = shlex.split(agent["headless"])
        # The user's arguments follow a subcommand, and come before the profile's options.
        verbs = next(index for index, word in enumerate(headless) if word.startswith("-") or "{" in word)
        words = [word.replace("{prompt}", self._prompt) for word in headless]
        return [program, *words[:verbs], *arguments, *words[verbs:]], "auto" in agent

    def _run_check(self, outcome: TrialResult) -> TrialResult:
        assert outcome.session
        stages.keep_apart(self._folders, api.find(outcome.session).info().stage or "")
        options = self._options._replace(in_stage=outcome.session)
        session, ending, output = self._complete(["sh", "-c", self._check], options)
        stages.remove(self._folders, session.info().stage or "")
        return outcome._replace(
            result="check failed" if ending.status else "passed",
            reason=_failure("the check", ending, output),
            check_session=session.id,
            check_status=ending.status,
            check_output=output,
        )

    def _complete(self, command: list[str], options: Options) -> tuple[api.Session, api.Ending, str]:
        with self._lock:
            if self._stopped:
                raise SandboxError("stopped")
            session = api.start(command, options, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
            self._session = session
        assert session.stdout
        tail = b""
        with session, session.stdout as output:
            while chunk := output.read(1 << 16):
                tail = (tail + chunk)[-OUTPUT_KEPT:]
            return session, session.wait(), tail.decode(errors="replace")


def _failure(who: str, ending: api.Ending, output: str) -> str | None:
    if not ending.status:
        return None
    last_line = output.strip().rpartition("\n")[2].strip()
    why = ending.message if ending.reason != "exited" else last_line
    return f"{who} exited {ending.status}" + (f": {why}" if why else "")
