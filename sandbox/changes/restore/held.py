"""What `apply --protected` and `discard` do with the held changes of a session that was not staged."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from stat import S_IFDIR, S_IFLNK, S_IFREG
from typing import Literal, NamedTuple

from msgspec.structs import replace

from sandbox.changes.diff.patch import GitBlob, git_mode, patch_between
from sandbox.changes.diff.review import BARRED, SessionReview
from sandbox.changes.restore import runner
from sandbox.changes.restore.comparing import StateComparer
from sandbox.changes.restore.draft import composed
from sandbox.changes.restore.plan import RestorePlan, RestoreRefusal, RestoreRequest, plan_restore
from sandbox.changes.versions import transactions
from sandbox.changes.versions.state import NO_CONTENT, FileState, is_file, is_folder
from sandbox.changes.versions.tree import TOP, parents
from sandbox.core.digests import sha256
from sandbox.core.errors import SandboxError
from sandbox.core.git import config as gitconfig
from sandbox.core.git.errors import GitFormatError
from sandbox.core.git.known import KnownContent
from sandbox.core.globs import within
from sandbox.core.guards.holding import waiting
from sandbox.core.guards.holding.trees import MOST_BYTES, mode_for
from sandbox.core.guards.holding.waiting import LINK, HeldChange, HeldFile, WaitingChanges
from sandbox.core.policy.protection import Protection
from sandbox.core.policy.reasons import Reason
from sandbox.record.sessions import SessionFolder

EDITED_ON_HOST = "it has changed on the host since"


class OfferedChange(NamedTuple):
    change: HeldChange
    old: GitBlob  # what the host has now
    new: GitBlob
    is_conflict: bool

    @property
    def path(self) -> str:
        return self.new.path

    def patch(self) -> Iterator[bytes]:
        """From the host's present version, so that it shows all that a yes would do."""
        if self.old.mode or self.new.mode:
            yield from patch_between(self.old, self.new, binary=False)


class HeldOffer:
    def __init__(self, review: SessionReview) -> None:
        self._review, self._waiting = review, WaitingChanges(review.folder.path)
        self._floor = Protection((), (), floor=review.floor)
        self._comparer = StateComparer(review.project, review.contents, knows_attributes=False)

    def choose(self, paths: Sequence[str]) -> list[OfferedChange]:
        """Those at or below the paths that the user gave. With none given, all."""
        project, changes = self._review.info.project, waiting_in(self._review.folder)
        named = {os.path.normpath(f"{project}/{self._review.relative(path)}"): path for path in paths}
        for top, given in named.items():
            if not any(within(change.path, top) for change in changes):
                raise SandboxError(f"{self._review.title} holds nothing at {given}")
        return [self._offered(c) for c in changes if not named or any(within(c.path, top) for top in named)]

    def plan(self, chosen: list[OfferedChange], force: bool) -> RestorePlan:
        requests = {offered.path: self._request(offered) for offered in chosen}
        for offered in chosen:
            requests |= {request.path: request for request in self._folders_for(offered, requests)}
        return plan_restore(requests.values(), {}, self._comparer, force, self._review.progress)

    def carry_out(self, chosen: list[OfferedChange], plan: RestorePlan) -> list[RestoreRefusal]:
        """Returns the steps that it had to leave. The caller has claimed the session."""
        failed = runner.carry_out(self._review, "apply", plan) if plan.steps else []
        left = {refusal.path for refusal in (*plan.refusals, *failed)}
        taken = [offered for offered in chosen if offered.path not in left]
        accepted: dict[str, list[tuple[str, int, bytes]]] = {}
        for change, _, new, _ in taken:
            if change.checkout and change.after:
                common_dir, name = change.checkout
                accepted.setdefault(common_dir, []).append((name, new.mode, b"".join(new.chunks())))
        for common_dir, files in accepted.items():
            KnownContent(self._review.folder.state_folder, common_dir).accept(files)
        paths = {offered.change.path for offered in taken}
        _set_fate(self._review.folder, "applied", paths.__contains__)
        return failed

    def _offered(self, change: HeldChange) -> OfferedChange:
        path = os.path.relpath(change.path, self._review.info.project)
        now = self._comparer.now(path)
        data = self._review.project.read(path, MOST_BYTES) if is_file(now) else now.target if now else b""
        if data is None:
            raise SandboxError(f"cannot read {change.path}, so its held change cannot be shown")
        old = GitBlob(path, git_mode(now), data)
        if change.keys:
            try:
                return OfferedChange(
                    change, old, old._replace(data=gitconfig.with_values(data, change.keys)), False
                )
            except GitFormatError as error:
                raise SandboxError(f"{change.path} is no git config ({error}); mend it first") from None
        new = (
            GitBlob(path, change.after.mode, self._content(change.after))
            if change.after
            else GitBlob(path, 0)
        )
        present = HeldFile(old.mode, sha256(data).hexdigest()) if old.mode else None
        return OfferedChange(change, old, new, present not in (change.before, change.after))

    def _content(self, file: HeldFile) -> bytes:
        with suppress(FileNotFoundError):
            if sha256(data := self._waiting.content(file)).hexdigest() == file.digest:
                return data
        raise SandboxError(f"{self._waiting.folder} is damaged; `sandbox discard` drops what it holds")

    def _request(self, offered: OfferedChange) -> RestoreRequest:
        change, old, new, is_conflict = offered
        now, data = self._comparer.now(new.path), b"".join(new.chunks())
        if change.keys and not is_file(now):
            return RestoreRequest(new.path, now, self._blank(S_IFREG), veto="its repository is gone")
        if self._floor.floor_reason(change.path, new.mode == LINK):  # only a raced guard lets it get this far
            return RestoreRequest(new.path, now, self._blank(S_IFREG), veto=BARRED)
        if old == new:
            return RestoreRequest(new.path, now, now, chosen=False)
        if new.mode == LINK:
            wanted: FileState | None = replace(self._blank(S_IFLNK | 0o777), size=len(data), target=data)
        elif new.mode:
            model = self._blank(mode_for(new.mode, now.mode if now else None))
            wanted = composed(self._review, new.path, data, model, "value")
        else:
            wanted = None
        return RestoreRequest(
            new.path, now, wanted, doubt=EDITED_ON_HOST if is_conflict else None, fresh=True
        )

    def _folders_for(
        self, offered: OfferedChange, requests: dict[str, RestoreRequest]
    ) -> Iterator[RestoreRequest]:
        """Those that a new file needs, and those of the held path that a deletion may leave empty."""
        project, reason = self._review.info.project, Reason.read(offered.change.rule)
        for folder in parents(offered.path):
            now, request = self._comparer.now(folder), requests.get(folder)
            is_in_root = reason.kind == "protected" and within(
                os.path.normpath(f"{project}/{folder}"), reason.pattern
            )
            if offered.new.mode and not offered.change.keys and (request or not now):
                doubt = request.doubt if request else None
                wanted = now if is_folder(now) else self._blank(S_IFDIR | 0o755)
                yield RestoreRequest(folder, now, wanted, doubt=doubt)
            elif not (offered.new.mode or request) and is_folder(now) and is_in_root:
                yield RestoreRequest(folder, now, None, optional=True)

    def _blank(self, mode: int) -> FileState:
        top = self._comparer.now(TOP)
        assert top
        return replace(top, mode=mode, size=0, inode=0, links=1, content_id=NO_CONTENT)


def plan_unapply(review: SessionReview, force: bool) -> RestorePlan:
    """Takes back what `apply` wrote, and none of the session's own work."""
    first: dict[str, RestoreRequest] = {}
    for transaction in transactions.in_force(transactions.every(review.folder)):
        for step in transaction.steps if transaction.kind == "apply" else ():
            review.contents.learn_place(review.project, step.path, step.wanted)
            before = first[step.path].wanted if step.path in first else step.current
            first[step.path] = RestoreRequest(step.path, step.wanted, before, fresh=True)
    if not first:
        raise SandboxError(f"nothing of session {review.folder.id} was applied")
    comparer = StateComparer(review.project, review.contents, knows_attributes=False)
    return plan_restore(first.values(), {}, comparer, force, review.progress)


def waiting_in(folder: SessionFolder) -> list[HeldChange]:
    return [change for change in WaitingChanges(folder.path).load() if change.waits]


def discard_held(folder: SessionFolder) -> None:
    """The caller has claimed the session."""
    _set_fate(folder, "discarded", lambda _: True)


def _set_fate(
    folder: SessionFolder, fate: Literal["applied", "discarded"], is_meant: Callable[[str], bool]
) -> None:
    """A hook that a later session changed again has an entry in each. A yes to one ends the earlier ones."""
    project, own = folder.info().project, WaitingChanges(folder.path)
    is_earlier, in_force = fate == "applied", set[str]()
    for each in waiting.of_project(folder.state_folder, project):
        is_own, changes = each.session == own.session, each.load()
        is_earlier &= not is_own
        settled = []
        for change in changes:
            if not change.fate and is_meant(change.path) and (is_own or (is_earlier and change.lasts)):
                change = change._replace(fate=fate if is_own and change.waits else "discarded")
            elif not (change.fate or change.waits or change.path in in_force):
                change = change._replace(fate="discarded")  # it took back a change that is gone now
            in_force.update([change.path] * change.waits)
            settled.append(change)
        if settled != changes:
            each.save(settled, project)
