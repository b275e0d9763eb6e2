"""Adds what the user's work needs from the host: programs, hooks, caches and the terminal's description."""

import os
import sys
from collections.abc import Sequence

from sandbox.core.linux.links import real_path
from sandbox.core.policy.cache import shipped_table
from sandbox.core.walls.mounts import View
from sandbox.core.walls.plan_inputs import Need, PlanInputs
from sandbox.core.walls.toolchains import Toolchains
from sandbox.core.walls.user_files import add_terminfo


def add_host_tools(
    view: View, inputs: PlanInputs, search_path: str, environments: Sequence[str], needs: Sequence[Need]
) -> tuple[dict[str, str], list[str]]:
    """Returns variables and notes. `environments` are Python's, in the project."""
    folders, project, environ = inputs.folders, inputs.project, inputs.environ
    table = shipped_table(folders, "toolchains.toml")
    toolchains = Toolchains(view, table, folders, environ)
    toolchains.add_path(search_path)
    toolchains.add_environments(project, environments)
    if inputs.command and (program := _find_program(inputs.command[0], inputs.cwd, search_path)):
        toolchains.add_program(program)
    toolchains.add_program(real_path(sys.executable))  # for a terminal, `exec`, and desktop_client.py
    for path in inputs.also_read:
        toolchains.show(path)
    variables, notes = add_terminfo(view, environ, folders.home), list(toolchains.notes)

    wanted = {name: "" for file, name in table["caches"].items() if os.path.exists(f"{project}/{file}")}
    wanted |= {rule.text: rule.source for rule in inputs.policy.filesystem.caches}
    if wanted:
        from sandbox.core.walls.caches import Caches

        caches = Caches(view, toolchains, folders, environ)
        caches.add(wanted)
        variables |= caches.variables
        notes += caches.notes
    if needs:
        from sandbox.core.walls.named_scripts import NamedScripts

        scripts = NamedScripts(view, toolchains, folders.home, inputs.copied)
        scripts.add(needs)
        notes += scripts.notes()
    return variables, notes


def _find_program(name: str, cwd: str, search_path: str) -> str | None:
    places = [""] if "/" in name else search_path.split(":")
    candidates = (os.path.join(cwd, place, name) for place in places)
    return next((path for path in candidates if os.access(path, os.X_OK)), None)
