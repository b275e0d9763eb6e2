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


def add_belongings(
    view: View, request: PlanInputs, search_path: str, environments: Sequence[str], needs: Sequence[Need]
) -> tuple[dict[str, str], list[str]]:
    """Returns variables and notes. `environments` are Python's, in the project."""
    folders, project, environ = request.folders, request.project, request.environ
    toolchains = Toolchains(view, table := shipped_table(folders, "toolchains.toml"), folders, environ)
    toolchains.add_path(search_path)
    toolchains.add_environments(project, environments)
    for name in request.command[:1]:
        places = [""] if "/" in name else search_path.split(":")
        candidates = (os.path.join(request.cwd, place, name) for place in places)
        toolchains.add_program(next((path for path in candidates if os.access(path, os.X_OK)), "/"))
    toolchains.add_program(real_path(sys.executable))  # for a terminal, `exec`, and the clients of our doors
    for path in request.also_read:
        toolchains.show(path)
    variables, notes = add_terminfo(view, environ, folders.home), toolchains.notes
    wanted = {rule.text: rule.source for rule in request.policy.filesystem.caches}
    unasked = (name for file, name in table["caches"].items() if os.path.exists(f"{project}/{file}"))
    if wanted := dict.fromkeys(unasked, "") | wanted:
        from sandbox.core.walls.caches import Caches

        (caches := Caches(view, toolchains, folders, environ)).add(wanted)
        variables, notes = variables | caches.variables, notes + caches.notes
    if needs:
        from sandbox.core.walls.set_up import SetUp

        (set_up := SetUp(view, toolchains, folders.home, request.copied)).add(needs)
        notes = notes + set_up.notes()
    return variables, notes
