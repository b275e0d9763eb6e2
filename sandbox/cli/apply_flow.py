"""The dialogue of `apply`: choice, protected paths, conflicts, plan, question, outcome."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from sandbox.changes.diff.patch import NoPatchError, Patcher
from sandbox.changes.diff.review import BARRED, SessionReview
from sandbox.changes.restore.apply import ClaimedStage
from sandbox.changes.restore.plan import RestorePlan, RestoreRefusal
from sandbox.changes.restore.wording import plan_as_json
from sandbox.changes.versions.ledger import LedgerEntry, git_folder_of
from sandbox.changes.versions.state import is_folder
from sandbox.changes.versions.tree import parents, split
from sandbox.cli.edit_view import (
    ask,
    ask_to_apply,
    confirm,
    finish_earlier,
    print_some,
    show_left,
    show_patch,
    show_plan,
)
from sandbox.cli.json_output import print_json
from sandbox.core.errors import INCOMPLETE, SandboxError
from sandbox.core.policy.reasons import FLOOR_FILE
from sandbox.core.text import plural

_VERBS = ("create", "update", "merge")


class ApplyOptions(NamedTuple):
    paths: Sequence[str] = ()
    interactive: bool = False
    protected: bool = False
    skip_conflicts: bool = False
    force: bool = False
    yes: bool = False
    dry_run: bool = False
    as_json: bool = False

    def stops_at_conflicts(self, plan: RestorePlan) -> bool:
        return bool(plan.refusals) and not (self.skip_conflicts or self.force)


def apply(review: SessionReview, options: ApplyOptions) -> int:
    """Returns the exit status."""
    staged = ClaimedStage(review)
    if not finish_earlier(review, options.dry_run, options.as_json):
        return 0
    is_chosen = review.selection(options.paths)
    if options.interactive:
        is_chosen = _pick(review, staged.choose(is_chosen)).__contains__
    chosen = staged.choose(is_chosen)
    barred = {entry.path for entry in chosen if staged.is_barred(entry)}
    if options.as_json:
        plan = staged.plan(staged.without(chosen, barred), options.force)
        protected = [entry.path for entry in chosen if staged.rule_for(entry) and entry.path not in barred]
        return print_plan(plan, protected, options, [RestoreRefusal(path, BARRED) for path in sorted(barred)])
    if barred:
        print(f"Never applied, because {FLOOR_FILE} protects them:")
        print_some(sorted(barred), options.dry_run)
    declined = _declined(review, staged, [entry for entry in chosen if entry.path not in barred], options)
    plan = staged.plan(staged.without(chosen, declined | barred), options.force)
    review.rest()
    if plan.steps:
        print(f"To apply session {review.folder.id}:")
        show_plan(review, plan, _VERBS, options.dry_run)
    show_left("Conflicts:", plan.refusals, options.dry_run)
    if plan.refusals and os.path.lexists(f"{review.info.project}/.git"):
        branch = f"sandbox apply {review.folder.id} --branch NAME"
        print(f"To resolve them in git, commit what the project has, then: {branch} && git merge NAME")
    if options.stops_at_conflicts(plan):
        advice = "--skip-conflicts applies the rest, and --force overwrites the project's versions"
        raise SandboxError(f"nothing was written; {advice}", INCOMPLETE)
    if options.dry_run:
        return 0
    failed = []
    if plan.steps:
        if not options.yes and not options.interactive:
            confirm(f"Change {plural(len(plan.steps), 'path')}?")
        failed = staged.carry_out(plan)
        show_left("Could not be changed:", failed)
        applied = plural(len(plan.steps) - len(failed), "path")
        print(f"Applied {applied}. To take this back: sandbox undo {review.folder.id}")
    else:
        print("Nothing was applied.")
    if waiting := staged.close_if_done():
        discard = f"sandbox discard {review.folder.id}"
        print(f"Still in the stage: {plural(waiting, 'path')}. To drop it: {discard}")
    return INCOMPLETE if failed or plan.refusals or barred or (declined and options.yes) else 0


def print_plan(
    plan: RestorePlan, protected: list[str], options: ApplyOptions, left: list[RestoreRefusal]
) -> int:
    """As JSON. Returns the exit status of a dry run."""
    print_json(plan_as_json(plan, _VERBS, left) | {"protected": protected})
    return INCOMPLETE if options.stops_at_conflicts(plan) else 0


def _declined(
    review: SessionReview, staged: ClaimedStage, chosen: list[LedgerEntry], options: ApplyOptions
) -> set[str]:
    """The protected paths that get no yes of their own."""
    rules = {entry.path: rule for entry in chosen if (rule := staged.rule_for(entry))}
    if not rules:
        return set()
    print("Protected, because they can run code on this machine:")
    print_some([f"{path} ({rule})" for path, rule in rules.items()], whole=True)
    if options.protected or options.dry_run:
        return set()
    if options.yes:
        print("They stay in the stage. Read them with `sandbox diff --all`; --protected applies them.")
        return set(rules)
    for entry in chosen:
        if entry.path in rules:
            _show_change(review, Patcher(review, binary=False), entry)
    return set() if ask("Apply these protected paths too?") == "y" else set(rules)


def _pick(review: SessionReview, entries: list[LedgerEntry]) -> set[str]:
    """Asks about each file. A repository, or a folder that git ignores, is one question."""
    ignored = {entry.path for entry in entries if entry.ignored}
    occupied = {split(entry.path)[0] for entry in entries}
    groups: dict[str, list[LedgerEntry]] = {}
    for entry in entries:
        tops = [path for path in (entry.path, *parents(entry.path)) if path in ignored]
        comes_with_its_files = entry.path in occupied and not (entry.before and entry.after)
        if tops or not (entry.moved_to or comes_with_its_files):
            groups.setdefault(git_folder_of(entry.path) or (tops or [entry.path])[-1], []).append(entry)
    patcher = Patcher(review, binary=False)
    picked: set[str] = set()
    answer = ""
    for name, group in groups.items():
        if answer != "a":
            if len(group) == 1:
                _show_change(review, patcher, group[0])
            what = group[0].change().change if len(group) == 1 else plural(len(group), "path")
            name += "/" * (len(group) > 1 or is_folder(group[0].after or group[0].before))
            answer = ask_to_apply(f"{name} ({what})")
        if answer == "q":
            break
        if answer in ("y", "a"):
            picked.update(entry.path for entry in group)
    return picked


def _show_change(review: SessionReview, patcher: Patcher, entry: LedgerEntry) -> None:
    try:
        lines = [] if entry.moved_to else list(patcher.lines(entry))
    except NoPatchError as missing:
        lines = [f"{missing}\n".encode()]
    review.rest()
    show_patch(lines)
