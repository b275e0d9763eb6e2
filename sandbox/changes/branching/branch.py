"""`apply --branch`: its checks, and the order of its steps."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from sandbox.changes.branching.objects import BranchObjects
from sandbox.changes.branching.plan import PROTECTED, BranchPlan, BranchPlanner
from sandbox.changes.branching.settings import commit_settings
from sandbox.changes.branching.view import StageView
from sandbox.changes.branching.writing import BranchWriter
from sandbox.changes.diff.review import SessionReview
from sandbox.changes.restore.apply import ClaimedStage
from sandbox.changes.stage import stages
from sandbox.core.errors import SandboxError
from sandbox.core.git import ref_values
from sandbox.core.git.errors import GitFormatError
from sandbox.core.git.repository import Repository, find_repository
from sandbox.core.git.visits import Checkout
from sandbox.core.text import printable


class BranchOutcome(NamedTuple):
    plan: BranchPlan
    keeps_stage: bool


def make_branch(review: SessionReview, name: str, protected: bool, dry_run: bool) -> BranchOutcome:
    """The stage goes only if the branch holds all of it."""
    if not ref_values.is_branch_name(name):
        raise SandboxError(f"--branch: git does not take {name!r} as the name of a branch")
    staged, project, ref = ClaimedStage(review), review.info.project, ref_values.BRANCHES + name
    with _explained(review):
        repository = _repository_of(project)
        settings = commit_settings(repository)
        with (
            StageView(review, staged.stage, repository) as view,
            BranchObjects(view, repository.common_dir, settings.hash_name) as store,
        ):
            _require_free(ref, view.present_refs())
            plan = BranchPlanner(review, staged, view, store, protected).plan(settings)
            _require_commits(review, plan)
            if not dry_run:
                with (
                    staged.visiting([Checkout(project, repository.common_dir)]),
                    BranchWriter(review.project.folder(view.common_dir)) as writer,
                ):
                    tip = plan.commits[-1].id
                    writer.write(
                        ref, tip, plan.objects, store, lambda: _require_free(ref, view.present_refs())
                    )
    review.rest()
    if not (keeps_stage := dry_run or bool(plan.left_out)):
        stages.drop(staged.stage)
    return BranchOutcome(plan, keeps_stage)


@contextmanager
def _explained(review: SessionReview) -> Iterator[None]:
    try:
        yield
    except GitFormatError as error:
        why = f"the repository of session {review.folder.id} cannot be read: {printable(str(error))}"
        raise SandboxError(f"no branch was made, because {why}") from None
    except OSError as error:
        where = (
            f" ({printable(os.fsdecode(error.filename))})" if isinstance(error.filename, str | bytes) else ""
        )
        raise SandboxError(f"no branch was made: {error.strerror}{where}") from None


def _repository_of(project: str) -> Repository:
    if os.path.islink(f"{project}/.git"):
        raise SandboxError(f"--branch: {project}/.git is a link, which could lead to any repository")
    repository = find_repository(project)
    if repository is None or not os.path.isdir(f"{repository.common_dir}/objects"):
        raise SandboxError(f"--branch: {project} is no git repository; `sandbox apply` needs none")
    return repository


def _require_free(ref: str, present: Mapping[str, str]) -> None:
    name = ref.removeprefix(ref_values.BRANCHES)
    if ref in present or present["HEAD"] == ref_values.SYMBOLIC + ref:
        raise SandboxError(f"--branch: there is a branch {name!r} already; choose another name")
    for other in present:
        if other.startswith(f"{ref}/") or ref.startswith(f"{other}/"):
            taken = other.removeprefix(ref_values.BRANCHES)
            raise SandboxError(f"--branch: git cannot hold both {name!r} and {taken!r}; choose another name")


def _require_commits(review: SessionReview, plan: BranchPlan) -> None:
    if plan.commits:
        return
    first = min(plan.left_out, key=lambda path: (plan.left_out[path] != PROTECTED, path), default=None)
    why = f": {printable(first)} stays out, since {plan.left_out[first]}" if first else ""
    advice = "; --protected takes it" if first and plan.left_out[first] == PROTECTED else ""
    raise SandboxError(f"the stage of session {review.folder.id} has nothing for a branch{why}{advice}")
