"""Works out a stage's branch: the commits made inside, then the uncommitted work. It changes nothing.

A commit may change a path that must not go in, because that is hidden, or protected and has no yes. It is
then made again with that path as its parent has it, and so are the commits after it.
"""

import os
from collections.abc import Container, Iterator
from stat import S_IFLNK
from typing import NamedTuple

from sandbox.changes.branching.objects import BranchObjects
from sandbox.changes.branching.settings import CommitSettings
from sandbox.changes.branching.uncommitted import UncommittedWork
from sandbox.changes.branching.view import StageView
from sandbox.changes.diff.review import BARRED, HIDDEN, SessionReview, hidden_paths, is_below_any
from sandbox.changes.restore.apply import ClaimedStage
from sandbox.changes.versions.ledger import is_git_index
from sandbox.changes.versions.state import is_folder
from sandbox.core.git import objects, ref_values, refs
from sandbox.core.git.commits import GitCommit, OldCommits, new_commits, read_commit
from sandbox.core.git.tree_edits import GitTrees, TreeEntry, is_tree
from sandbox.record.store import start_event

PROTECTED = "it is protected, because it can run code on this machine"

_ONLY_BY_APPLY = "a branch cannot hold it"
_OTHER_STORES = ("modules", "worktrees", "lfs")


class BranchCommit(NamedTuple):
    id: str
    subject: str
    is_rewritten: bool


class BranchPlan(NamedTuple):
    commits: list[BranchCommit]  # oldest first; the last is the branch's tip
    objects: dict[str, bytes]  # that the repository lacks, each with its type
    left_out: dict[str, str]  # each path or ref with the reason
    protected: list[str]  # those that go in
    mixed: list[str]  # go in with the edits that the user had not committed when the run began


class BranchPlanner:
    def __init__(
        self,
        review: SessionReview,
        staged: ClaimedStage,
        view: StageView,
        store: BranchObjects,
        protected: bool,
    ) -> None:
        self._review, self._staged, self._view, self._store = review, staged, view, store
        self._takes_protected, self._trees = protected, GitTrees(store.read, store.add)
        self._plan = BranchPlan([], {}, {}, [], [])
        self._hidden: set[str] = set()
        for session in staged.stage.history().sessions:
            launch_plan = start_event(review.folder.sibling(session)).get("plan")
            self._hidden |= hidden_paths(launch_plan, review.info.project)

    def plan(self, settings: CommitSettings) -> BranchPlan:
        view, store = self._view, self._store
        first, last = (ref_values.resolved(each, "HEAD")[1] for each in (view.first_refs, view.last_refs))
        new_ids = self._add_commits_up_to(last) if last else {}

        work = UncommittedWork(view, store, self._trees, settings, self._review.info.project)
        parents = (new_ids.get(last, last),) if last else ()
        tree = self._allowed(work.on_top_of(self._tree_of(last), self._tree_of(first)), parents)
        if tree != (self._tree_of(parents[0]) if parents else store.add(b"tree", b"")):
            message = f"\nUncommitted work of sandbox session {self._review.folder.id}\n"
            self._add(GitCommit(tree, parents, settings.people + message.encode()), None)

        self._plan.mixed.extend(self._dirty_at_first(self._tree_of(first), tree))
        self._plan.left_out.update(work.left_out)
        self._leave_git_files()
        self._leave_other_refs({last, *new_ids})
        return self._plan

    def _add_commits_up_to(self, tip: str) -> dict[str, str]:
        """Those that were made inside. Returns the id on the branch of each, by its id in the stage."""
        store, first_refs = self._store, self._view.first_refs
        old = OldCommits(store.read, (v for n, v in first_refs.items() if refs.is_id(v) and n != refs.STASH))

        def is_old(object_id: str) -> bool:
            return store.is_in_repository(object_id) and old.holds(object_id)

        new_ids: dict[str, str] = {}
        for object_id, commit in new_commits(store.read, tip, is_old).items():
            parents = tuple(new_ids.get(parent, parent) for parent in commit.parents)
            allowed = commit._replace(tree=self._allowed(commit.tree, parents), parents=parents)
            new_ids[object_id] = self._add(commit if allowed == commit else allowed.unsigned(), object_id)
        return new_ids

    def _leave_other_refs(self, taken: Container[str | None]) -> None:
        for name, value in self._view.last_refs.items():
            is_own = refs.is_id(value) and value != self._view.first_refs.get(name) and name != "HEAD"
            is_on_branch = name.startswith(ref_values.BRANCHES) and value in taken
            if is_own and not is_on_branch and not self._store.is_in_repository(value):
                self._plan.left_out[name] = "only the stage's HEAD becomes the branch"

    def _dirty_at_first(self, first_tree: str | None, tree: str) -> Iterator[str]:
        baseline = self._view.baseline
        for key, committed, after in self._trees.changed_leaves(first_tree, tree):
            if after and (noted := baseline.file(path := os.fsdecode(key))):
                data = baseline.read(noted, None)
                blobs = (
                    [noted.blob.hex()]
                    if data is None
                    else [self._store.add(b"blob", each) for each in (data, data.replace(b"\r\n", b"\n"))]
                )
                if not committed or (any(blobs) and committed.id not in blobs):
                    yield path

    def _tree_of(self, commit: str | None) -> str | None:
        return read_commit(self._store.read, commit).tree if commit else None

    def _allowed(self, tree: str, parents: tuple[str, ...]) -> str:
        first, *others = [self._tree_of(parent) for parent in parents] or [None]
        resets: dict[bytes, TreeEntry | None] = {}
        for key, before, after in self._trees.changed_leaves(first, tree):
            path = os.fsdecode(key)
            is_hidden = is_below_any(path, self._hidden)
            is_link = after is not None and after.mode in (S_IFLNK, objects.GITLINK)
            if not (is_hidden or self._staged.rule_at(path, is_link)):
                continue
            if any(self._trees.entry(other, key) == after for other in others):
                continue  # a merge brings it along from a commit that was there, or that has passed
            veto = HIDDEN if is_hidden else BARRED if self._staged.is_barred_at(path, is_link) else None
            if veto or not self._takes_protected:
                resets[key], self._plan.left_out[path] = before, veto or PROTECTED
            elif path not in self._plan.protected:
                self._plan.protected.append(path)
        return self._trees.edited(tree, resets) if resets else tree

    def _add(self, commit: GitCommit, made_as: str | None) -> str:
        """With the objects that it needs. Returns its id."""
        store, object_id = self._store, self._store.add(b"commit", commit.spelled())
        needed = {commit.tree: b"tree", object_id: b"commit"}
        parent_tree = self._tree_of(commit.parents[0]) if commit.parents else None
        for _, _, entry in self._trees.differences(parent_tree, commit.tree):
            if entry and entry.mode != objects.GITLINK:
                needed[entry.id] = b"tree" if is_tree(entry) else b"blob"
        for each, kind in needed.items():
            if not store.is_in_repository(each):
                self._plan.objects[each] = kind
            elif kind == b"blob":
                store.check_blob(each)
        subject = commit.rest.partition(b"\n\n")[2][:200].partition(b"\n")[0].decode(errors="replace")
        self._plan.commits.append(BranchCommit(object_id, subject, made_as not in (None, object_id)))
        return object_id

    def _leave_git_files(self) -> None:
        """Hooks and settings, and the objects of submodules and of git-lfs."""
        top = f"{self._view.common_dir}/"
        for entry in self._staged.waiting():
            if entry.path.startswith(top) and not is_folder(entry.after) and not is_git_index(entry.path):
                if (name := entry.path[len(top) :].partition("/")[0]) in _OTHER_STORES:
                    self._plan.left_out[f"{top}{name}/"] = _ONLY_BY_APPLY
                elif self._staged.rule_for(entry):
                    self._plan.left_out[entry.path] = _ONLY_BY_APPLY
