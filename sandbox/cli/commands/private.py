"""`sandbox private`."""

import os
from typing import Annotated

import typer

from sandbox.cli.arguments import AllProjectsOption, YesOption
from sandbox.cli.json_output import JsonArrayOption, print_json
from sandbox.cli.streams import require_output
from sandbox.cli.table import print_table
from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.text import printable, size
from sandbox.record import sessions
from sandbox.report.wording import in_project

app = typer.Typer()


@app.command()
def private(
    remove: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Delete this one with all that it holds. Repeatable."),
    ] = None,
    everywhere: AllProjectsOption = False,
    as_json: JsonArrayOption = False,
    yes: YesOption = False,
) -> None:
    """List this project's private folders with their sizes, or remove them."""
    from sandbox.session.private_folders import list_private, remove_private

    folders = Folders.of()
    project = sessions.project_at(folders, os.getcwd())
    found = list_private(folders, None if everywhere else project)
    if remove:
        from sandbox.cli.edit_view import confirm

        require_output()
        named = {given: os.path.normpath(os.path.join(project, given)) for given in remove}
        for given, path in named.items():
            if all(path != each.path for each in found):
                raise SandboxError(f"{given} is no private folder here; `sandbox private --all` lists them")
        for folder in (each for each in found if each.path in named.values()):
            what = f"{printable(in_project(folder.path, project))} ({size(folder.size)})"
            if not yes:
                confirm(f"Delete the private {what}? There is no other copy.")
            remove_private(folder)
            print(f"Removed {what}.")
    elif as_json:
        print_json([each._asdict() for each in found])
    elif found:
        names = (each.path if everywhere else in_project(each.path, project) for each in found)
        print_table(
            [
                {"PATH": printable(name), "SIZE": size(each.size), "STORED IN": printable(each.stored)}
                for name, each in zip(names, found, strict=True)
            ]
        )
    else:
        print("No private folders. To make one: sandbox run --private PATH")
