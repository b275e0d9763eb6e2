"""`diff`, `undo`, `apply` and `discard`."""

import sys
from typing import Annotated

import typer

from sandbox.cli.arguments import (
    NoPagerOption,
    SessionArgument,
    SinceOption,
    StageArgument,
    YesOption,
    checkpoint_option,
    find_session,
    find_unapplied,
)
from sandbox.cli.streams import require_output
from sandbox.core.errors import SandboxError

app = typer.Typer()

PathsOption = Annotated[
    list[str] | None,
    typer.Option("--path", metavar="PATH", help="Only this file or folder. Repeatable.", show_default=False),
]
DryRunOption = Annotated[
    bool, typer.Option("--dry-run", "-n", help="Show the whole plan and change nothing.")
]
PlanJsonOption = Annotated[bool, typer.Option("--json", help="With --dry-run: the plan as JSON.")]


def _require_dry_run(as_json: bool, dry_run: bool) -> None:
    if as_json and not dry_run:
        raise SandboxError("--json shows the plan and changes nothing, so add --dry-run")


def _refuse_beside_since(since: str | None, others: dict[str, object]) -> None:
    for name, value in others.items():
        if since is not None and value is not None:
            raise SandboxError(f"give only one of --since and {name}")


@app.command()
def diff(
    session: SessionArgument = None,
    paths: PathsOption = None,
    first: Annotated[
        str | None, checkpoint_option("--from", "Only from this checkpoint on: a number or a label.")
    ] = None,
    last: Annotated[str | None, checkpoint_option("--to", "Only until this checkpoint.")] = None,
    since: SinceOption = None,
    stat: Annotated[
        bool, typer.Option("--stat", help="List the paths, with the command behind each.")
    ] = False,
    ignored: Annotated[bool, typer.Option("--ignored", help="Include files that git ignores.")] = False,
    everything: Annotated[bool, typer.Option("--all", help="Include ignored files and .git.")] = False,
    no_pager: NoPagerOption = False,
    as_json: Annotated[bool, typer.Option("--json", help="What --stat lists, as one JSON array.")] = False,
) -> None:
    """Show what a session changed, as a patch that `git apply` takes."""
    from sandbox.changes.timeline.timeline import Timeline
    from sandbox.cli.diff_view import print_diff
    from sandbox.cli.opening import opened, opened_since

    _refuse_beside_since(since, {"SESSION": session, "--from": first, "--to": last})
    folder = find_session(session if since is None else since)
    opening = opened(folder, Timeline(folder).span(first, last)) if since is None else opened_since(folder)
    with opening as review:
        print_diff(
            review,
            paths or [],
            ignored=ignored or everything,
            git=everything,
            stat=stat,
            pager=not no_pager,
            as_json=as_json,
        )


@app.command()
def undo(
    session: SessionArgument = None,
    paths: PathsOption = None,
    to: Annotated[
        str | None, checkpoint_option("--to", "Only back to this checkpoint, also while the session runs.")
    ] = None,
    only: Annotated[
        str | None, checkpoint_option("--only", "Only this prompt's or command's changes; later ones stay.")
    ] = None,
    since: SinceOption = None,
    process: Annotated[
        int | None,
        typer.Option(
            metavar="SEQ", help="Only this command and its children; `diff --stat` shows the numbers."
        ),
    ] = None,
    redo: Annotated[bool, typer.Option("--redo", help="Take back the session's latest undo.")] = False,
    applied: Annotated[bool, typer.Option("--applied", help="Only what `apply --protected` wrote.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Also files that have changed since.")] = False,
    yes: YesOption = False,
    dry_run: DryRunOption = False,
    as_json: PlanJsonOption = False,
) -> None:
    """Put the project back as it was before a session, or at one of its checkpoints."""
    from sandbox.changes.restore.rewind import restoring, span_to_redo
    from sandbox.changes.timeline.timeline import Timeline
    from sandbox.changes.versions.transactions import session_to_redo
    from sandbox.cli import undo_flow
    from sandbox.cli.opening import opened_since, progress_line

    if bool(paths) + (process is not None) + redo > 1:
        raise SandboxError("give only one of --path, --process and --redo")
    if applied and (paths or redo or (to, since, process) != (None, None, None)):
        raise SandboxError("--applied goes with none of --path, --to, --since, --process and --redo")
    if only is not None and (redo or applied or (to, since, process) != (None, None, None)):
        raise SandboxError("--only goes with none of --to, --since, --process, --applied and --redo")
    if to is not None and process is not None:
        raise SandboxError("give only one of --to and --process")
    if to is not None and redo:
        raise SandboxError("--redo takes back the latest undo, whatever its checkpoint; leave out --to")
    _refuse_beside_since(since, {"SESSION": session, "--to": to, "--process": process})
    _require_dry_run(as_json, dry_run)
    require_output()
    folder = find_session(session if since is None else since, sys.stderr if as_json else sys.stdout)
    options = undo_flow.UndoOptions(
        paths=paths or [],
        process=process,
        redo=redo,
        applied=applied,
        force=force,
        yes=yes,
        dry_run=dry_run,
        as_json=as_json,
    )
    if since is not None and not redo:
        with opened_since(folder) as review:
            status = undo_flow.undo(review, options)
        raise typer.Exit(status)
    folder = session_to_redo(folder) if redo else folder
    span = span_to_redo(folder) if redo else Timeline(folder).span(to, None)
    with (
        progress_line() as meter,
        restoring(folder, span, meter, may_pause=redo or to is not None) as (review, supervisor),
    ):
        if only is not None:
            options = options._replace(only=review.timeline.find(only).number)
        status = undo_flow.undo(review, options, supervisor)
    raise typer.Exit(status)


@app.command()
def apply(
    session: StageArgument = None,
    paths: PathsOption = None,
    interactive: Annotated[bool, typer.Option("--interactive", "-i", help="Ask file by file.")] = False,
    protected: Annotated[
        bool,
        typer.Option("--protected", help="Also protected paths, such as git hooks. --yes does not say so."),
    ] = False,
    skip_conflicts: Annotated[
        bool,
        typer.Option("--skip-conflicts", help="Leave conflicting paths in the stage, and apply the rest."),
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Overwrite conflicting edits in the project.")
    ] = False,
    branch: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Make a git branch of the stage, and leave the project's files as they are."
        ),
    ] = None,
    yes: YesOption = False,
    dry_run: DryRunOption = False,
    as_json: PlanJsonOption = False,
) -> None:
    """Write a staged session's changes to the project or, with --protected, any session's held ones."""
    from sandbox.changes.restore.held import waiting_in
    from sandbox.cli import apply_flow, held_flow
    from sandbox.cli.opening import opened

    options = apply_flow.ApplyOptions(
        paths=paths or [],
        interactive=interactive,
        protected=protected,
        skip_conflicts=skip_conflicts,
        force=force,
        yes=yes,
        dry_run=dry_run,
        as_json=as_json,
    )
    _require_dry_run(as_json, dry_run)
    if as_json and interactive:
        raise SandboxError("give only one of --json and --interactive")
    if branch is not None and (paths or interactive or skip_conflicts or force):
        raise SandboxError("--branch goes with none of --path, --interactive, --skip-conflicts and --force")
    require_output()
    with opened(find_unapplied(session, sys.stderr if as_json else None)) as review:
        if branch is not None:
            from sandbox.cli import branch_flow

            status = branch_flow.apply(review, branch, options)
        else:
            status = (held_flow if waiting_in(review.folder) else apply_flow).apply(review, options)
    raise typer.Exit(status)


@app.command()
def discard(session: StageArgument = None, yes: YesOption = False) -> None:
    """Drop a session's staged or held changes. Its record stays."""
    from sandbox.changes.restore import apply
    from sandbox.changes.restore.held import waiting_in
    from sandbox.changes.stage import stages
    from sandbox.cli import held_flow
    from sandbox.cli.edit_view import confirm
    from sandbox.cli.opening import opened

    if waiting_in(folder := find_unapplied(session)):
        require_output()
        with opened(folder) as review:
            held_flow.discard(review, yes)
        return
    sessions = stages.require(folder).history().sessions
    if not yes:
        shared = f", with the changes of {', '.join(sessions)}" if len(sessions) > 1 else ""
        confirm(f"Drop the stage of session {folder.id}{shared}?")
    require_output()
    apply.discard(folder)
    print(f"Dropped the stage of session {folder.id}.")
    if apply.has_direct_changes(folder):
        print(f"Its changes to granted folders were not staged. To take them back: sandbox undo {folder.id}")
