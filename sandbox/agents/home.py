"""An agent's private home for the length of one session."""

import contextlib
import os
from collections.abc import Mapping

from sandbox.agents import records
from sandbox.agents.adapt import survey
from sandbox.agents.pointing import edits_for
from sandbox.agents.private_home import PrivateHome
from sandbox.agents.scrub import Scrubber
from sandbox.agents.seeding import Seeding
from sandbox.agents.sign_in import SignIn
from sandbox.errors import SandboxError
from sandbox.folders import Folders
from sandbox.linux import locks
from sandbox.network.plan import NetworkPlan
from sandbox.policy.model import Policy

_MOST_NAMED = 4


class AgentHome:
    """Seeds the home, then keeps its sign-in in step with other sessions'. Its records lie beside it."""

    def __init__(
        self,
        policy: Policy,
        folders: Folders,
        private_home: str,
        environ: Mapping[str, str],
        network: NetworkPlan,
    ) -> None:
        agent, record = policy.agent, f"{private_home}.seeded"
        settings, providers = survey(policy, environ, folders)
        keys = [provider.key.value for provider in providers if provider.key and provider.key.value]
        self._home = PrivateHome(private_home)
        self._sign_in = None
        lock = locks.hold(f"{record}.lock")
        try:
            earlier = records.load(f"{record}.json")
            seeding = Seeding(agent, settings, Scrubber([*keys, *network.secrets]), self._home, earlier)
            seeding.run(edits_for(agent, providers, settings, network))
            records.save(f"{record}.json", seeding.record)
            if "file" in agent.get("sign_in", {}):
                self._sign_in = SignIn(agent, folders, self._home, f"{record}.sign-in.json")
                self._sign_in.merge(starting=True)
        except OSError as error:
            raise SandboxError(f"cannot prepare {private_home}: {error}; --fresh-home starts anew") from None
        finally:
            os.close(lock)
        self.notes = _describe(seeding.left_out)

    def tick(self) -> None:
        # The sandbox can race a write in its own home. That must not end the session; the next tick retries.
        with contextlib.suppress(OSError):
            if self._sign_in:
                self._sign_in.merge()

    def close(self) -> None:
        with contextlib.suppress(SandboxError):  # a damaged record has ended the session already
            self.tick()
        self._sign_in = None
        self._home.close()


def _describe(left_out: list[str]) -> list[str]:
    more = f", and {len(left_out) - _MOST_NAMED} more" if len(left_out) > _MOST_NAMED else ""
    named = ", ".join(left_out[:_MOST_NAMED])
    return [f"kept out of the private home, to keep secrets safe: {named}{more}"] if left_out else []
