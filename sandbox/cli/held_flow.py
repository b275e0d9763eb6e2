"""The dialogues of `apply --protected` and `discard` for a session that was not staged."""

import sys

from sandbox.changes.diff.review import SessionReview
from sandbox.changes.restore.held import HeldOffer, OfferedChange, discard_held, waiting_in
from sandbox.cli.apply_flow import ApplyOptions, print_plan
from sandbox.cli.edit_view import (
    ask_to_apply,
    confirm,
    finish_earlier,
    print_some,
    show_left,
    show_patch,
)
from sandbox.core.errors import INCOMPLETE, SandboxError
from sandbox.core.text import plural
from sandbox.report.wording import held_name
from sandbox.session.held import sessions_holding


def apply(review: SessionReview, options: ApplyOptions) -> int:
    """Returns the exit status."""
    session = review.folder.id
    if not options.protected:
        count = plural(len(waiting_in(review.folder)), "change")
        raise SandboxError(
            f"session {session} was not staged, but it holds {count} to protected paths; "
            f"to read and take them: sandbox apply --protected {session}"
        )
    review.claim()
    offer = HeldOffer(review)
    if not finish_earlier(review, options.dry_run, options.as_json):
        return 0
    if options.as_json:
        chosen = offer.choose(options.paths)
        return print_plan(offer.plan(chosen, options.force), [each.path for each in chosen], options, [])
    print(f"Held in session {session}, because they can run code on this machine:")
    chosen = _show(offer.choose(options.paths), options.interactive and not options.dry_run)
    plan = offer.plan(chosen, options.force)
    review.rest()
    show_left("Conflicts:", plan.refusals, whole=True)
    if options.stops_at_conflicts(plan):
        advice = "--skip-conflicts applies the rest, and --force overwrites the host's versions"
        raise SandboxError(f"nothing was written; {advice}", INCOMPLETE)
    if options.dry_run:
        return 0
    if plan.steps and not (options.yes or options.interactive):
        confirm(f"Apply {plural(len(chosen) - len(plan.refusals), 'change')}?")
    before = len(waiting_in(review.folder))
    failed = offer.carry_out(chosen, plan)
    show_left("Could not be changed:", failed)
    applied = before - len(waiting_in(review.folder))
    back = f" To take this back: sandbox undo --applied {session}" * (len(plan.steps) > len(failed))
    print(f"Applied {plural(applied, 'held change')}.{back}" if applied else "Nothing was applied.")
    _name_the_rest(review)
    return INCOMPLETE if failed or plan.refusals else 0


def discard(review: SessionReview, yes: bool) -> None:
    review.claim()
    changes = waiting_in(review.folder)
    print_some([held_name(change, review.info.project) for change in changes], whole=True)
    if not yes:
        confirm(f"Drop {plural(len(changes), 'held change')} of session {review.folder.id}?")
    discard_held(review.folder)
    print(f"Dropped {plural(len(changes), 'held change')} of session {review.folder.id}.")
    _name_the_rest(review)


def _show(offered: list[OfferedChange], asks: bool) -> list[OfferedChange]:
    chosen, answer = [], "" if asks else "a"
    for each in offered:
        show_patch(each.patch())
        if answer != "a":
            answer = ask_to_apply(each.path)
        if answer == "q":
            break
        if answer in ("y", "a"):
            chosen.append(each)
    sys.stdout.flush()  # what cannot be shown is not applied
    return chosen


def _name_the_rest(review: SessionReview) -> None:
    for session, changes in sessions_holding(review.folder.state_folder, review.info.project)[-3:]:
        print(
            f"Still held: {plural(len(changes), 'change')}. To read them: sandbox apply --protected {session}"
        )
