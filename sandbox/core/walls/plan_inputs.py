"""All that a plan is made from, beside the state of the host."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sandbox.core.folders import Folders
from sandbox.core.policy.model import Policy
from sandbox.core.walls.needs import Need


class PlanInputs(NamedTuple):
    policy: Policy
    command: Sequence[str]
    project: str
    cwd: str
    environ: Mapping[str, str]
    folders: Folders
    private_home: str
    overlay: tuple[str, str] | None = None  # a stage's upper and work folders
    terminal: bool = False
    also_read: Sequence[str] = ()
    also_set: Mapping[str, str] = {}
    copies: str = ""  # a folder for those of held paths
    needs: Sequence[Need] = ()  # of an agent's settings
    copied: Sequence[str] = ()  # the settings that the private home gets a copy of
