"""What `apply --branch` says. It asks nothing, since no file of the project changes."""

from sandbox.changes.branching.branch import make_branch
from sandbox.changes.branching.plan import PROTECTED
from sandbox.changes.diff.review import BARRED, SessionReview
from sandbox.changes.restore.apply import has_direct_changes
from sandbox.cli.apply_flow import ApplyOptions
from sandbox.cli.edit_view import print_some
from sandbox.cli.json_output import print_json
from sandbox.core.errors import INCOMPLETE
from sandbox.core.text import plural, printable


def apply(review: SessionReview, name: str, options: ApplyOptions) -> int:
    """Returns the exit status."""
    dry_run = options.dry_run
    plan, keeps_stage = make_branch(review, name, options.protected, dry_run)
    if options.as_json:
        commits = [
            {"id": each.id, "subject": each.subject, "rewritten": each.is_rewritten} for each in plan.commits
        ]
        left_out = [{"path": path, "reason": reason} for path, reason in sorted(plan.left_out.items())]
        print_json({"branch": name, "commits": commits, "protected": plan.protected, "left_out": left_out})
        return 0
    session, count = review.folder.id, plural(len(plan.commits), "commit")
    verb = "Would make" if dry_run else "Made"
    print(f"{verb} branch {printable(name)} from session {session}, with {count}:")
    print_some([f"{commit.id[:10]} {commit.subject}" for commit in plan.commits], dry_run)
    if plan.protected:
        print("With these protected paths, which can run code on this machine once they are checked out:")
        print_some(plan.protected, whole=True)
    if plan.mixed:
        print("You had not committed these when the run began, so the branch has your edits of them too:")
        print_some(plan.mixed, dry_run)
    if plan.left_out:
        print("Left out:")
        first = sorted(plan.left_out.items(), key=lambda pair: (pair[1] != PROTECTED, pair[0]))
        print_some([f"{path}: {reason}" for path, reason in first], dry_run)
    if rewritten := sum(commit.is_rewritten for commit in plan.commits):
        print(f"Some of that was committed inside, so {plural(rewritten, 'commit')} had to be rewritten.")
    if is_withheld := PROTECTED in plan.left_out.values():
        print("Read the protected paths with `sandbox diff --all`; --protected puts them on a branch too.")
    if dry_run:
        return 0
    if keeps_stage:
        print(f"The stage stays, with what was left out. To drop it: sandbox discard {session}")
    if has_direct_changes(review.folder):
        print(
            f"What it changed outside the project was not staged. To take that back: sandbox undo {session}"
        )
    return INCOMPLETE if is_withheld or BARRED in plan.left_out.values() else 0
