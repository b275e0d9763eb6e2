"""explain, profiles and trust."""

import os
from typing import Annotated

import typer

from sandbox.cli.arguments import find_session
from sandbox.cli.streams import require_output
from sandbox.cli.typer_options import with_run_options
from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.policy import profiles as known
from sandbox.core.policy import trust as records
from sandbox.core.policy.options import Options
from sandbox.core.text import printable

app = typer.Typer()


@app.command(
    epilog="Examples: sandbox explain claude | sandbox explain --path .envrc --command 'git push'",
    context_settings={"allow_interspersed_args": False},
)
@with_run_options()
def explain(
    options: Options,
    words: Annotated[list[str] | None, typer.Argument(metavar="COMMAND", help="What would be run.")] = None,
    path: Annotated[list[str] | None, typer.Option(help="Judge one path.")] = None,
    host: Annotated[list[str] | None, typer.Option(metavar="HOST[:PORT]", help="Judge one host.")] = None,
    command: Annotated[
        list[str] | None, typer.Option(metavar="LINE", help="Judge one program with its arguments.")
    ] = None,
) -> None:
    """Show the policy that a run would get, or one verdict with its rule and source."""
    from sandbox.session import explanation
    from sandbox.session.prepare import make_plan, private_home, survey

    words = list(words or ())
    path = [*(path or ()), *_take(words, "--path")]
    host = [*(host or ()), *_take(words, "--host")]
    command = [*(command or ()), *_take(words, "--command")]
    prepared = survey(words, options, os.getcwd(), dict(os.environ))
    if note := explanation.profile_note(prepared):
        typer.echo(f"sandbox: {printable(note)}", err=True)
    if options.in_stage:
        find_session(options.in_stage)
    overlay = ("", "") if options.stage or options.in_stage else None
    plan = make_plan(prepared, private_home(prepared), overlay, terminal=False)
    verdicts = [explanation.path_verdict(prepared, plan, each) for each in path]
    verdicts += [explanation.host_verdict(prepared, each) for each in host]
    verdicts += [explanation.command_verdict(prepared, each) for each in command]
    for verdict in verdicts:
        print(printable(verdict))
    for title, lines in [] if verdicts else explanation.overview(prepared, plan):
        if lines:
            typer.secho(title, bold=True)
            print("".join(f"  {printable(line)}\n" for line in lines))


def _take(words: list[str], option: str) -> list[str]:
    """Removes a question that follows the command, where it would pass for the command's own argument."""
    values = []
    while at := next((i for i, word in enumerate(words) if i and word.partition("=")[0] == option), 0):
        _, joined, value = words.pop(at).partition("=")
        if not joined and at == len(words):
            raise SandboxError(f"{option} needs a value")
        values.append(value if joined else words.pop(at))
    if "" in values:
        raise SandboxError(f"{option}: cannot be empty")
    return values


@app.command(epilog="Examples: sandbox profiles | sandbox profiles default")
def profiles(name: Annotated[str | None, typer.Argument(help="Print this one's file.")] = None) -> None:
    """List the shipped profiles and your own."""
    folders = Folders.of()
    if name:
        content = known.read_profile(known.load(folders, name, os.getcwd()).path or "") or b""
        print("\n".join(map(printable, content.decode("utf-8-sig").splitlines())))
        return
    available = known.available(folders)
    for each, path in sorted(available.items()):
        try:
            description = known.load(folders, each, "/").table.get("description", "")
        except SandboxError as error:
            description = f"broken: {error}"
        origin = f"  ({path})" if path.startswith(folders.config + "/") else ""
        print(printable(f"{each:{max(map(len, available))}}  {description}{origin}"))


@app.command(epilog="Example: cat .sandbox.toml && sandbox trust")
def trust(
    project: Annotated[
        str | None, typer.Option(metavar="DIR", help="Default: the enclosing git work tree.")
    ] = None,
    forget: Annotated[bool, typer.Option("--forget", help="Withdraw the trust.")] = False,
) -> None:
    """Trust this project's .sandbox.toml, as it reads now."""
    from sandbox.core.policy.project import choose_project

    folders = Folders.of()
    project = choose_project(project, os.getcwd(), folders)
    path = f"{project}/{records.PROJECT_FILE}"
    if forget:
        records.forget(folders, project)
        print(printable(f"{path} is not trusted any more"))
        return
    content = known.read_profile(path)
    if content is None:
        raise SandboxError(f"there is no {path}; `sandbox init` writes one")
    table = known.parse_layer(folders, records.PROJECT_FILE, path, content).table
    require_output()
    records.trust(folders, project, content)
    print(printable(f"Trusted {path}, until it changes. It sets:"))
    for section, value in table.items():
        for key, each in value.items() if isinstance(value, dict) else [("", value)]:
            print(printable(f"  {section}{key and '.' + key} = {each!r}"))
