"""All that a plan is made from, beside the state of the host."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from sandbox.core.folders import Folders
from sandbox.core.globs import absolute_pattern
from sandbox.core.policy.model import Policy, Rule
from sandbox.core.walls.broker_inside import BrokerInside


class Need(NamedTuple):
    """Something on the host that a setting names, and without which it would not work inside."""

    # `hooks` is a folder. A `file` is shown whatever it holds, and a `path` only if it is code or prose.
    kind: Literal["command", "hooks", "file", "path"]
    text: str  # a command line, or an absolute path
    named_by: str
    # If not, a sandbox or a repository could have chosen it, so it is only pointed out.
    is_users_own: bool = True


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
    copies: str = ""  # the folder for the copies of held paths
    needs: Sequence[Need] = ()  # of an agent's settings
    copied: Sequence[str] = ()  # the settings that the private home gets a copy of
    for_broker: BrokerInside = BrokerInside()
    searched_grants: Sequence[str] = ()  # their `.env` files are hidden, as the project's are
    desktop_folder: str = ""  # for the socket that desktop_client.py connects to
    trust_folder: str = ""  # for the copies of trust stores

    def patterns_of(self, rules: Iterable[Rule]) -> list[str]:
        return [absolute_pattern(rule.text, self.project, self.folders.home) for rule in rules]
