"""An agent's private home for the length of one session."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sandbox.agents import documents
from sandbox.agents.adapt import survey
from sandbox.agents.claims import claimed_home
from sandbox.agents.memories import Memories
from sandbox.agents.private_home import PrivateHome
from sandbox.agents.scrub import Scrubber
from sandbox.agents.seeding import Seeder, SeedRecord
from sandbox.agents.setting_edits import SettingEdits, edits_for
from sandbox.agents.sign_in import SignInMerger
from sandbox.core import versioned
from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.gateway.plan import NetworkPlan
from sandbox.core.linux import locks
from sandbox.core.policy.model import Policy

_SEEDED_VERSION = 1
_MOST_NAMED = 4


class AgentWork(NamedTuple):
    project: str
    cwd: str
    command: Sequence[str]
    with_conversations: bool


class AgentHome:
    """Seeds the home, then keeps its sign-in in step with other sessions'. Its records lie beside it."""

    def __init__(
        self,
        policy: Policy,
        folders: Folders,
        usual_home: str,
        environ: Mapping[str, str],
        network: NetworkPlan,
        work: AgentWork,
    ) -> None:
        agent = policy.agent
        settings, providers = survey(policy, environ, folders)
        keys = [provider.key.value for provider in providers if provider.key and provider.key.value]
        edits, scrubber = edits_for(agent, providers, settings, network), Scrubber([*keys, *network.secrets])
        memories = Memories(agent.get("kept", {}), settings, work.project, work.cwd)
        self._sign_in = None
        try:
            with contextlib.ExitStack() as held:
                self.path = held.enter_context(claimed_home(usual_home, _needs(edits, network)))
                home = held.enter_context(contextlib.closing(PrivateHome(self.path)))
                record = f"{self.path}.seeded"
                with open(locks.hold(f"{record}.lock")):
                    earlier = versioned.load_if_any(f"{record}.json", _SEEDED_VERSION, SeedRecord)
                    seeder = Seeder(
                        agent, settings, scrubber, home, earlier or SeedRecord({}, {}), work.project
                    )
                    seeder.run(edits)
                    versioned.save(f"{record}.json", _SEEDED_VERSION, seeder.record._asdict())
                    notes = memories.copy_in(home, scrubber, f"{record}.memory.json", work.with_conversations)
                    if "file" in agent.get("sign_in", {}):
                        self._sign_in = SignInMerger(agent, folders, home, f"{record}.sign-in.json")
                        self._sign_in.merge(starting=True)
                self._held = held.pop_all()
        except OSError as error:
            raise SandboxError(f"cannot prepare {usual_home}: {error}; --fresh-home starts anew") from None
        self.notes = [*_describe(seeder.left_out), *notes]
        self.notes += memories.notes(agent["name"], work.command, work.with_conversations)
        if self.path != usual_home:
            self.notes.append(
                f"{agent['name']} is running in this project with other keys, so this session has "
                "a second private home, with conversations of its own"
            )

    def tick(self) -> None:
        # The sandbox can race a write in its own home. That must not end the session; the next tick retries.
        with contextlib.suppress(OSError):
            if self._sign_in:
                self._sign_in.merge()

    def close(self) -> None:
        with contextlib.suppress(SandboxError):  # a damaged record has ended the session already
            self.tick()
        self._sign_in = None
        self._held.close()


def _needs(edits: SettingEdits, network: NetworkPlan) -> str:
    """A digest of the settings that point at the broker. Sessions share a home only if theirs agree."""
    brokers = network.base_urls.values()
    in_files = [f"{place.file} {place.keys} {value}" for place, value in edits.set.items() if place.file]
    return documents.digest(sorted(edit for edit in in_files if any(url in edit for url in brokers)))[:12]


def _describe(left_out: list[str]) -> list[str]:
    more = f", and {len(left_out) - _MOST_NAMED} more" if len(left_out) > _MOST_NAMED else ""
    named = ", ".join(left_out[:_MOST_NAMED])
    return [f"kept out of the private home, to keep secrets safe: {named}{more}"] if left_out else []
