"""Runs the trials side by side."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any, NamedTuple

from sandbox.compare.trial import Trial, TrialResult
from sandbox.core.errors import SandboxError
from sandbox.core.policy.options import Options

JSON_VERSION = 1
MOST_AGENTS = 32


class Comparison(NamedTuple):
    prompt: str
    check: str
    required: int
    outcomes: list[TrialResult]

    @property
    def passed(self) -> int:
        return sum(outcome.passed for outcome in self.outcomes)

    @property
    def ok(self) -> bool:
        return self.passed >= self.required

    @property
    def headline(self) -> str:
        return f"{self.passed} of {len(self.outcomes)} passed, {self.required} required"

    def as_json(self) -> dict[str, Any]:
        return {
            "version": JSON_VERSION,
            "prompt": self.prompt,
            "check": self.check,
            "required": self.required,
            "passed": self.passed,
            "ok": self.ok,
            "agents": [outcome._asdict() | {"passed": outcome.passed} for outcome in self.outcomes],
        }


def compare(
    agents: Sequence[str],
    prompt: str,
    check: str,
    options: Options,
    required: int | None = None,
    jobs: int | None = None,
    on_outcome: Callable[[TrialResult], None] = lambda _: None,
) -> Comparison:
    """Unless told otherwise, all run at once and all must pass."""
    required = len(agents) if required is None else required
    if not 1 <= len(agents) <= MOST_AGENTS:
        raise SandboxError(f"name 1 to {MOST_AGENTS} agents, each with --agent")
    if required > len(agents):
        raise SandboxError(f"--require {required} can never be met: {len(agents)} named with --agent")
    if not prompt.strip() or not check.strip():
        raise SandboxError("neither the prompt nor --check may be empty")
    trials = [Trial(agent, prompt, check, options) for agent in agents]
    with ThreadPoolExecutor(jobs or len(trials)) as threads:
        running = [threads.submit(trial.run) for trial in trials]
        try:
            for future in as_completed(running):
                on_outcome(future.result())
        except BaseException:
            with ThreadPoolExecutor(len(trials)) as stoppers:
                list(stoppers.map(Trial.stop, trials))
            raise
    return Comparison(prompt, check, required, [future.result() for future in running])
