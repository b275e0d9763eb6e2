"""`sandbox import`, `init` and `learn`."""

import os
import sys
from typing import Annotated, Literal

import typer

from sandbox.cli.arguments import SessionArgument, find_session
from sandbox.cli.json_output import JsonOption, print_json
from sandbox.cli.streams import require_output
from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.linux.beneath import read_file
from sandbox.core.policy.project import choose_project, find_project
from sandbox.core.policy.trust import PROJECT_FILE, trust
from sandbox.core.text import plural, printable
from sandbox.drafts.draft import Draft
from sandbox.drafts.starter import starter_profile

app = typer.Typer()


@app.command("import")
def import_(
    file: Annotated[str, typer.Argument(metavar="FILE", help="The settings, or - for standard input.")],
    source: Annotated[
        Literal["claude", "codex", "opencode", "srt"] | None,
        typer.Option("--from", case_sensitive=False, help="Default: told from the content."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Print a profile made from Claude Code, Codex, OpenCode or srt settings."""
    from sandbox.drafts.draft import DROPPED
    from sandbox.drafts.importing import SIZE_LIMIT, import_settings

    try:
        data = sys.stdin.buffer.read(SIZE_LIMIT + 1) if file == "-" else read_file(file, SIZE_LIMIT)
    except OSError as error:
        raise SandboxError(f"{file}: {error.strerror}") from None
    name = "standard input" if file == "-" else file
    home = Folders.of().home
    draft = import_settings(data, name, source, find_project(os.getcwd(), home), home)
    _print_draft(draft, as_json)
    if dropped := set(draft.notes.get(DROPPED, ())):
        count = plural(len(dropped), "rule")
        print(f"sandbox: {count} not carried over; the end of the profile says why", file=sys.stderr)


@app.command()
def init(
    project: Annotated[
        str | None, typer.Option(metavar="DIR", help="Default: the enclosing git work tree, else here.")
    ] = None,
) -> None:
    """Write a short, commented .sandbox.toml for this project."""
    folders = Folders.of()
    folder = choose_project(project, os.getcwd(), folders)
    path, content = os.path.join(folder, PROJECT_FILE), starter_profile(folder).encode()
    require_output()
    try:
        with open(path, "xb") as file:
            file.write(content)
    except FileExistsError:
        raise SandboxError(f"{path} exists already; edit it, or remove it first") from None
    except OSError as error:
        raise SandboxError(f"{path}: {error.strerror}") from None
    trust(folders, folder, content)
    print(f"Wrote and trusted {printable(path)}. After an edit, run `sandbox trust`.")


@app.command()
def learn(session: SessionArgument = None, as_json: JsonOption = False) -> None:
    """Print the narrowest profile that would have let a session's blocked acts through."""
    from sandbox.drafts.learning import learn_from
    from sandbox.record.store import Store

    folder = find_session(session)
    with Store(folder) as store:
        draft = learn_from(store.events(), folder.info(), Folders.of())
    _print_draft(draft, as_json)


def _print_draft(draft: Draft, as_json: bool) -> None:
    if as_json:
        return print_json(draft.as_json())
    sys.stdout.buffer.write(draft.text().encode())
    sys.stdout.flush()
