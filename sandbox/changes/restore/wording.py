"""A plan and its refusals as JSON, or as lines of text which are not yet escaped for a terminal."""

from collections.abc import Iterable, Sequence
from stat import S_IMODE

from sandbox.changes.diff.review import SessionReview
from sandbox.changes.restore.ordering import stays_in_place
from sandbox.changes.restore.plan import RestorePlan, RestoreRefusal
from sandbox.changes.restore.repositories import named_repository
from sandbox.changes.versions.state import is_folder, is_merged_text
from sandbox.changes.versions.transactions import RestoreStep
from sandbox.changes.versions.tree import split
from sandbox.core.text import files_and_folders

FEW_LINES = 30


def plan_lines(
    review: SessionReview, plan: RestorePlan, verbs: tuple[str, ...], whole: bool = False
) -> list[str]:
    """`verbs` are those for a path that appears, one that is replaced and, optionally, a merged one."""
    ignored = {entry.path for entry in review.entries if entry.ignored}
    steps = {step.path: step for step in plan.steps}
    many = len(steps) > FEW_LINES and not whole
    rows: dict[tuple[str, str], list[bool]] = {}
    rows_of: dict[str, tuple[str, str]] = {}
    for step in plan.steps:
        verb, name = _row(step, verbs)
        if not whole and (repository := named_repository(step.path)):
            verb, name = (
                _row(steps[repository], verbs) if repository in steps else (verbs[1], repository + "/")
            )
        elif many and (parent := rows_of.get(split(step.path)[0])) and parent[0] == verb:
            name = parent[1]
        rows_of[step.path] = (verb, name)
        rows.setdefault((verb, name), []).append(is_folder(step.wanted or step.current))
    ordered = sorted(rows.items(), key=lambda row: row[0][1].rstrip("/") in ignored)
    return [
        f"{verb:<8} {name}" + (f" ({files_and_folders(kinds)})" if len(kinds) > 1 else "")
        for (verb, name), kinds in ordered
    ]


def plan_as_json(
    plan: RestorePlan, verbs: tuple[str, ...], left: Iterable[RestoreRefusal] = ()
) -> dict[str, object]:
    """`left` are the paths that were kept out of the plan."""
    return {
        "steps": [
            {
                "path": step.path,
                "action": _verb(step, verbs).split()[0],
                "folder": is_folder(step.wanted or step.current),
            }
            for step in plan.steps
        ],
        "refused": [refusal._asdict() for refusal in (*left, *plan.refusals)],
    }


def first_lines(lines: Sequence[str], limit: int, hint: str = "") -> list[str]:
    """At most `limit`, and then one that counts the rest."""
    more = [f"and {len(lines) - limit:,} more{hint}"] if len(lines) > limit else []
    return [*lines[:limit], *more]


def left_lines(left: Iterable[RestoreRefusal], whole: bool = False) -> list[str]:
    """Paths in one repository's folder that are left for the same reason make one line."""
    groups: dict[tuple[str, str], set[str]] = {}
    for refusal in left:
        repository = None if whole else named_repository(refusal.path)
        groups.setdefault((repository or refusal.path, refusal.reason), set()).add(refusal.path)
    return [
        f"{f'{top}/' if len(paths) > 1 else min(paths)}: {reason}" for (top, reason), paths in groups.items()
    ]


def _row(step: RestoreStep, verbs: tuple[str, ...]) -> tuple[str, str]:
    return _verb(step, verbs), step.path + "/" * is_folder(step.wanted or step.current)


def _verb(step: RestoreStep, verbs: tuple[str, ...]) -> str:
    current, wanted = step.current, step.wanted
    if not current or not wanted:
        return verbs[0] if wanted else "remove"
    if is_merged_text(wanted):
        return verbs[-1]
    return f"mode {S_IMODE(wanted.mode):03o}" if stays_in_place(step) else verbs[1]
