"""`sandbox ls` and `sandbox gc`."""

import os
import time
from typing import Annotated, Any

import typer

from sandbox.cli.arguments import AllProjectsOption, settle
from sandbox.cli.json_output import JsonArrayOption, JsonOption, print_json
from sandbox.cli.progress import progress
from sandbox.cli.streams import require_output
from sandbox.cli.table import print_table
from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.policy.settings import KINDS
from sandbox.core.text import command_line, duration, plural, printable, size
from sandbox.record import sessions
from sandbox.report.wording import UNDONE
from sandbox.session import history
from sandbox.session.history_index import HistoryIndex

app = typer.Typer()


@app.command()
def ls(
    as_json: JsonArrayOption = False,
    everywhere: AllProjectsOption = False,
    watch: Annotated[
        bool,
        typer.Option("--watch", "-w", help="A live screen of all running sessions, to attach and answer."),
    ] = False,
) -> None:
    """List this project's sessions, newest first."""
    folders = Folders.of()
    if watch:
        from sandbox.cli.watching.screen import watch_sessions

        if as_json:
            raise SandboxError(
                "--watch is a screen and has no JSON; for a script, repeat `sandbox ls --json`"
            )
        raise typer.Exit(watch_sessions(folders))
    project = sessions.project_at(folders, os.getcwd())
    settle(folders, None if everywhere else project)
    found = [pair for pair in sessions.every(folders) if everywhere or pair[1].project == project]
    rows: list[dict[str, Any]] = []
    with progress("Measuring sessions", len(found)) as show:
        for folder, info in found:
            rows.append(history.describe(folders, folder, info))
            show(len(rows))
    if as_json:
        print_json(rows)
    elif rows:
        print_table([_cells(row, everywhere) for row in rows])
    elif everywhere:
        print("No sessions.")
    else:
        print(f"No sessions in {printable(project)}; `sandbox ls --all` lists other projects'.")


@app.command()
def gc(
    max_age: Annotated[str | None, typer.Option(metavar="TIME", help="Default: history.max_age.")] = None,
    max_size: Annotated[
        str | None,
        typer.Option(
            metavar="SIZE", help="Default: history.max_size. Given here, it spares no recent only copy."
        ),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", "-n", help="Only say what would go.")] = False,
    drop_unsent: Annotated[
        bool, typer.Option("--drop-unsent", help="Do not spare sessions whose events a collector lacks.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Remove the oldest sessions of all projects. Running, unapplied and unsent ones stay."""
    folders = Folders.of()
    limits = history.configured_limits(folders)
    limits = limits._replace(
        max_age=_parse("--max-age", max_age, "duration", limits.max_age),
        max_size=int(_parse("--max-size", max_size, "size", limits.max_size)),
    )
    if max_size is not None:
        limits = limits._replace(min_age=0)
    require_output()
    settle(folders, None)
    with history.locked(folders):
        index = HistoryIndex(folders)
        with progress("Measuring sessions") as show:
            index.survey(afresh=True, tidy=not dry_run, progress=show)
        surplus, unsent = history.surplus(folders, index, limits, drop_unsent=drop_unsent)
        if not dry_run:
            with progress("Removing sessions", len(surplus)) as show:
                surplus = history.remove(folders, index, surplus, show)
            history.sweep(folders, index)
        index.save()
    kept = set(index.entries.values()) - {session.entry for session in surplus}
    kept_size = history.HistorySize(index, kept).total
    excess = "\n".join(history.describe_excess(index, kept, limits, unsent))
    if as_json:
        removed = [
            {"session": entry.id, "limit": limit, "freed": freed, "only_copies": entry.has_only_copies}
            | {"unsent": is_unsent}
            for entry, limit, freed, is_unsent in surplus
        ]
        totals = {"kept": len(kept), "kept_size": kept_size, "excess": excess or None}
        return print_json({"dry_run": dry_run, "removed": removed, **totals})
    verb = "would remove" if dry_run else "removed"
    for entry, limit, freed, is_unsent in surplus:
        loss = "; with the only copies of files that it changed" if entry.has_only_copies else ""
        loss += "; with events that the collector lacks" if is_unsent else ""
        print(f"{verb} {printable(entry.id)} ({size(freed)}, over the {limit} limit{loss})")
    left = f"{len(kept):,} kept, {size(kept_size)}"
    print(f"{verb} {plural(len(surplus), 'session')}, {size(sum(each.freed for each in surplus))}; {left}")
    if excess:
        print(excess)


def _parse(option: str, text: str | None, kind: str, default: float) -> float:
    try:
        return default if text is None else float(KINDS[kind].checked(text))
    except ValueError as error:
        raise SandboxError(f"{option}: {error}") from None


def _cells(row: dict[str, Any], with_project: bool) -> dict[str, str]:
    state, ended = row["state"], row["ended"] or (time.time() if row["state"] == "running" else None)
    if state == "ended":
        state += f" ({row['status'] if row['reason'] == 'exited' else row['reason']})"
    is_unsent = row["unsent"] and state != "running"
    remarks = (row["unapplied"] and "unapplied stage", UNDONE.get(row["undone"]), is_unsent and "unsent")
    return {
        "ID": row["id"],
        "NAME": printable(row["name"] or ""),
        "STATE": ", ".join([state, *filter(None, remarks)]),
        "STARTED": time.strftime("%Y-%m-%d %H:%M", time.localtime(row["started"])),
        "TOOK": duration(ended - row["started"]) if ended else "-",
        "SIZE": size(row["size"]),
        "PROJECT": printable(row["project"]) if with_project else "",
        "COMMAND": command_line(row["command"], 50),
    }
