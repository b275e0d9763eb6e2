"""The held changes that a project's sessions have left waiting."""

import os

from sandbox.core.guards.holding import waiting
from sandbox.core.guards.holding.waiting import HeldChange
from sandbox.core.walls.plan import MountPlan


def sessions_holding(state: str, project: str) -> list[tuple[str, list[HeldChange]]]:
    """Each session's id with its changes, oldest first."""
    found = ((each, [c for c in each.load() if c.waits]) for each in waiting.of_project(state, project))
    return [(os.path.basename(each.session), changes) for each, changes in found if changes]


def launch_notes(state: str, plan: MountPlan) -> list[str]:
    """A hook that was in force inside is never left out in silence."""
    hooks = [change for change, _ in waiting.hooks_in_force(state, plan.project)]
    if not hooks:
        return []
    from sandbox.report import wording

    names = wording.listed(wording.held_names(hooks, plan.project), 3)
    effect = "in force inside" if plan.held else "not in force in a stage, or below the level full"
    return [f"held by an earlier session, and {effect}: {names}; `sandbox apply --protected` offers them"]
