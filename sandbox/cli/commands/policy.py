"""`sandbox explain`, `profiles` and `trust`."""

import os
from typing import Annotated, Any

import typer

from sandbox.cli.arguments import find_session
from sandbox.cli.json_output import JsonOption, print_json
from sandbox.cli.streams import require_output
from sandbox.cli.typer_options import with_run_options
from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.policy import profiles as known
from sandbox.core.policy import trust as records
from sandbox.core.policy.options import Options
from sandbox.core.policy.project import choose_project
from sandbox.core.text import printable

app = typer.Typer()


@app.command(context_settings={"allow_interspersed_args": False})
@with_run_options()
def explain(
    options: Options,
    words: Annotated[list[str] | None, typer.Argument(metavar="COMMAND", help="What would be run.")] = None,
    path: Annotated[list[str] | None, typer.Option(help="Judge one path.")] = None,
    host: Annotated[list[str] | None, typer.Option(metavar="HOST[:PORT]", help="Judge one host.")] = None,
    command: Annotated[
        list[str] | None, typer.Option(metavar="LINE", help="Judge one program with its arguments.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Show the policy that a run would get, or one verdict with its rule and source."""
    from sandbox.session import explanation
    from sandbox.session.prepare import survey
    from sandbox.session.verdicts import verdicts_on

    words = list(words or ())
    path = [*(path or ()), *_take(words, "--path")]
    host = [*(host or ()), *_take(words, "--host")]
    command = [*(command or ()), *_take(words, "--command")]
    if "--json" in words[1:]:  # like those three, it is ours even after the command
        as_json, words = True, [word for word in words if word != "--json"]
    prepared = survey(words, options, os.getcwd(), dict(os.environ))
    if note := explanation.profile_note(prepared):
        typer.echo(f"sandbox: {printable(note)}", err=True)
    if options.in_stage:
        find_session(options.in_stage)
    plan = explanation.plan_to_explain(prepared)
    verdicts = verdicts_on(prepared, plan, path, host, command)
    if as_json:
        return print_json([each.as_json() for each in verdicts] or explanation.describe(prepared, plan))
    for verdict in verdicts:
        print(printable(str(verdict)))
    for title, lines in [] if verdicts else explanation.overview(explanation.describe(prepared, plan)):
        if lines:
            typer.secho(title, bold=True)
            print("".join(f"  {printable(line)}\n" for line in lines))


def _take(words: list[str], option: str) -> list[str]:
    """Removes `option` and its values from after the command, where typer takes them for its arguments."""
    values = []
    while at := next((i for i, word in enumerate(words) if i and word.partition("=")[0] == option), 0):
        _, joined, value = words.pop(at).partition("=")
        if not joined and at == len(words):
            raise SandboxError(f"{option} needs a value")
        values.append(value if joined else words.pop(at))
    if "" in values:
        raise SandboxError(f"{option}: cannot be empty")
    return values


@app.command()
def profiles(
    name: Annotated[str | None, typer.Argument(help="Print this one's file.")] = None,
    as_json: JsonOption = False,
) -> None:
    """List the shipped profiles and your own."""
    folders = Folders.of()
    if name:
        layer = known.load(folders, name, os.getcwd())
        text = (known.read_profile(layer.path or "") or b"").decode("utf-8-sig")
        if as_json:
            return print_json({"name": layer.name, "path": layer.path, "settings": layer.table, "text": text})
        return print("\n".join(map(printable, text.splitlines())))
    rows = [_listed(folders, each, path) for each, path in sorted(known.available(folders).items())]
    if as_json:
        return print_json(rows)
    width = max(len(row["name"]) for row in rows)
    for row in rows:
        description = f"broken: {row['error']}" if row["error"] else row["description"]
        origin = "" if row["shipped"] else f"  ({row['path']})"
        print(printable(f"{row['name']:{width}}  {description}{origin}"))


def _listed(folders: Folders, name: str, path: str) -> dict[str, Any]:
    row = {"name": name, "path": path, "shipped": not path.startswith(folders.config + "/")}
    try:
        return row | {
            "description": known.load(folders, name, "/").table.get("description", ""),
            "error": None,
        }
    except SandboxError as error:
        return row | {"description": "", "error": str(error)}


@app.command()
def trust(
    project: Annotated[
        str | None, typer.Option(metavar="DIR", help="Default: the enclosing git work tree.")
    ] = None,
    forget: Annotated[bool, typer.Option("--forget", help="Withdraw the trust.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Trust this project's .sandbox.toml, as it reads now."""
    folders = Folders.of()
    project = choose_project(project, os.getcwd(), folders)
    path = f"{project}/{records.PROJECT_FILE}"
    if forget:
        records.forget(folders, project)
        if as_json:
            return print_json({"path": path, "trusted": False, "settings": None})
        return print(printable(f"{path} is not trusted any more"))
    content = known.read_profile(path)
    if content is None:
        raise SandboxError(f"there is no {path}; `sandbox init` writes one")
    table = known.parse_layer(folders, records.PROJECT_FILE, path, content).table
    require_output()
    records.trust(folders, project, content)
    if as_json:
        return print_json({"path": path, "trusted": True, "settings": table})
    print(printable(f"Trusted {path}, until it changes. It sets:"))
    for section, value in table.items():
        for key, each in value.items() if isinstance(value, dict) else [("", value)]:
            print(printable(f"  {section}{key and '.' + key} = {each!r}"))
