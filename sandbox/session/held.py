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
    """Names the held changes that this session lacks too, since its `git commit -a` would revert them."""
    from sandbox.report import wording

    there = [change for change, _ in waiting.lasting_changes(state, plan.project)] if plan.held else []
    every = {
        change.path: change for _, changes in sessions_holding(state, plan.project) for change in changes
    }
    absent = [change for change in every.values() if not (plan.held and change.lasts)]
    named = (wording.listed(wording.held_names(changes, plan.project), 3) for changes in (there, absent))
    return [
        f"held by an earlier session, and {effect}: {names}; `sandbox apply --protected` offers them"
        for names, effect in zip(named, ("in force inside", "not in force in this one"), strict=True)
        if names
    ]
