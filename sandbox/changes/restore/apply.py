"""What `apply` should do, and the end of a stage."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from stat import S_ISCHR, S_ISLNK

from sandbox.changes.diff.review import BARRED, HIDDEN, SessionReview, with_companions
from sandbox.changes.diff.stage_bases import StageBases, has_landed
from sandbox.changes.restore import runner
from sandbox.changes.restore.plan import RestorePlan, RestoreRefusal, RestoreRequest
from sandbox.changes.restore.three_way import merge_with_project
from sandbox.changes.restore.units import plan_whole
from sandbox.changes.stage import stages
from sandbox.changes.versions import ledger, transactions
from sandbox.changes.versions.ledger import LedgerEntry, git_folder_of
from sandbox.changes.versions.state import is_folder
from sandbox.changes.versions.tree import TOP, FileTree, is_outside, parents, split
from sandbox.core.errors import SandboxError
from sandbox.core.git.visitor import Visitor
from sandbox.core.git.visits import Checkout
from sandbox.core.linux import locks
from sandbox.core.policy.protection import Protection
from sandbox.record.sessions import SessionFolder

EDITED_ON_HOST = "it changed in the project after the staged run began"


class ClaimedStage:
    """A stage, claimed for `apply`."""

    def __init__(self, review: SessionReview) -> None:
        self._review = review
        self.stage = stages.require(review.folder)
        self._staged = [entry for entry in review.entries if not is_outside(entry.path)]
        review.claim()
        review.hold(self.stage.lock)
        latest = _latest(review.folder, self.stage)
        if latest.id != review.folder.id:
            raise SandboxError(f"this stage went on in session {latest.id}; review and apply that one")
        if review.launch_plan is None:
            raise SandboxError(f"{review.folder.store} is damaged, so its protected paths are not known")
        self._protect = review.launch_plan["protect"]
        self._protection = Protection(self._protect, review.launch_plan["unprotect"], floor=review.floor)

    def waiting(self) -> list[LedgerEntry]:
        written = {entry.path: entry for entry in transactions.standing(self._review.folder)}
        return [e for e in self._staged if e.changed and not has_landed(e, written.get(e.path))]

    def rule_for(self, entry: LedgerEntry) -> str | None:
        return self.rule_at(entry.path, _becomes_link(entry))

    def is_barred(self, entry: LedgerEntry) -> bool:
        return self.is_barred_at(entry.path, _becomes_link(entry))

    def is_barred_at(self, inside: str, is_link: bool) -> bool:
        """The team's floor protects it, so no yes applies it."""
        path = os.path.normpath(f"{self._review.info.project}/{inside}")
        return self._protection.floor_reason(path, is_link) is not None

    def rule_at(self, inside: str, is_link: bool) -> str | None:
        """The rule that protects the path, if any does."""
        project = self._review.info.project
        path = project if inside == TOP else f"{project}/{inside}"
        if reason := self._protection.reason_for(path):
            return reason.pattern if reason.kind == "protected" else f"git {reason.pattern}"
        if is_link and self._protection.leads_to_protected(path):
            return "a link on the way to a protected path"
        return None

    def choose(self, is_chosen: Callable[[str], bool]) -> list[LedgerEntry]:
        waiting = self.waiting()
        chosen = with_companions(waiting, is_chosen, lambda entry: entry.after)
        # A folder that the stage deletes goes once nothing is left in it.
        kept = {
            p for e in waiting if e.path not in chosen and not is_folder(e.before) for p in parents(e.path)
        }
        emptied = {p for path in chosen for p in parents(path)} - kept
        gone = {e.path for e in waiting if not e.after and is_folder(e.before) and e.path in emptied}
        kept = {p for e in waiting if e.path not in chosen and e.path not in gone for p in parents(e.path)}
        return [e for e in waiting if e.path in chosen or (e.path in gone and e.path not in kept)]

    def plan(self, chosen: list[LedgerEntry], force: bool) -> RestorePlan:
        review = self._review
        paths = {entry.path for entry in chosen}
        requests = [
            RestoreRequest(
                entry.path,
                entry.before,
                entry.after,
                entry.path in paths,
                doubt=EDITED_ON_HOST if entry.owner == "both" else None,
                veto=HIDDEN if review.is_hidden(entry) else BARRED if self.is_barred(entry) else None,
                partner=entry.origin or entry.moved_to,
                fresh=not entry.ignored,
            )
            for entry in self._staged
            # A hard link to a protected file would let a later session write to it.
            if entry.path in paths or not (entry.after and entry.after.links > 1 and self.rule_for(entry))
        ]
        with StageBases(review, self.stage) as bases:
            reconcile = partial(merge_with_project, bases=bases)
            return plan_whole(
                review, requests, force, since=self.stage.history().started, reconcile=reconcile
            )

    def carry_out(self, plan: RestorePlan) -> list[RestoreRefusal]:
        project = self._review.info.project
        git_dirs = {f"{project}/{name}" for step in plan.steps if (name := git_folder_of(step.path))}
        with self.visiting(Checkout(os.path.dirname(each), each) for each in git_dirs):
            return runner.carry_out(self._review, "apply", plan)

    @contextmanager
    def visiting(self, checkouts: Iterable[Checkout]) -> Iterator[None]:
        """What the block brings into a repository is the sandbox's work, and must not pass for the user's."""
        folder = self._review.folder
        visitor = Visitor(folder.state_folder, f"{folder.id}-{os.getpid()}", f"{folder.path}/edits.lock")
        visitor.begin(checkouts, self._protect)
        try:
            yield
        finally:
            visitor.end()

    def without(self, chosen: list[LedgerEntry], declined: set[str]) -> list[LedgerEntry]:
        """Also drops what lies in a declined folder, and the removal of a folder in which a file stays."""
        by_path = {entry.path: entry for entry in chosen}
        unmade = {path for path in declined if not is_folder(by_path[path].before)}
        holders = {p for path in declined if by_path[path].before for p in parents(path)}
        holders = {path for path in holders if path in by_path and not is_folder(by_path[path].after)}
        left = [e for e in chosen if e.path not in declined and e.path not in holders]
        left = [e for e in left if unmade.isdisjoint(parents(e.path)) and e.moved_to not in declined]
        # A folder that was made only for a declined file is not wanted either.
        needless = {split(path)[0] for path in declined} - {p for e in left for p in parents(e.path)}
        return [e for e in left if e.before or e.path not in needless]

    def close_if_done(self) -> int:
        """Drops the stage once the project holds all of it. Returns how many changes still wait."""
        waiting = self.waiting()
        plan = self.plan(waiting, force=False) if waiting else RestorePlan([], [])
        count = len(plan.steps) + len(plan.refusals)
        if not count:
            self._require_all_listed()
            self._review.rest()
            stages.drop(self.stage)
        return count

    def _require_all_listed(self) -> None:
        """The stage may hold the only copy of a file, so the ledger's word is not enough to drop it."""
        review, started = self._review, self.stage.history().started
        listed = {entry.path for entry in review.entries}
        with FileTree(self.stage.upper) as upper:
            for path, state in upper.walk(TOP):
                if path in listed:
                    continue
                if S_ISCHR(state.mode):  # a whiteout counts if it hides what has been there all along
                    hidden = review.project.status(path)
                    if hidden is None or hidden.st_ctime > started:
                        continue
                again = f"`sandbox run --in-stage {review.folder.id} true` lists its changes anew"
                raise SandboxError(f"the stage also holds {path}, so it stays; {again}", 1)


def discard(folder: SessionFolder) -> None:
    staged = stages.require(folder)
    with open(locks.hold(staged.lock)):
        _latest(folder, staged)
        sessions = [folder.sibling(name) for name in staged.history().sessions]
        stages.drop(staged)
    for session in sessions:
        with suppress(SandboxError):  # `gc` may have removed it
            if session.info().stage == staged.name:
                open(session.discarded, "w").close()


def has_direct_changes(folder: SessionFolder) -> bool:
    """To granted folders. It goes by the ledger, if there is one that can be read."""
    with suppress(OSError, SandboxError):
        return any(is_outside(e.path) and e.changed for batch in ledger.read_batches(folder) for e in batch)
    return False


def _becomes_link(entry: LedgerEntry) -> bool:
    return entry.after is not None and S_ISLNK(entry.after.mode)


def _latest(folder: SessionFolder, staged: stages.Stage) -> SessionFolder:
    """Of the sessions that ran in the stage. One that failed to start has left no record."""
    sessions = [folder.sibling(name) for name in staged.history().sessions]
    if locks.is_held(sessions[-1].lock):
        raise SandboxError(f"session {sessions[-1].id} is still running; wait for it, or `sandbox stop` it")
    return next((session for session in reversed(sessions) if os.path.exists(session.store)), folder)
