"""`strict` with the real agents: of a whole turn, only the model's unlisted command is asked about."""

import pytest

from tests.agents.test_real_agents import HEADLESS
from tests.support.checkpoints import marked
from tests.support.install_agents import AGENTS

SNAPSHOTS = {"opencode": ("--allow", "git init", "--allow", "git config", "--allow", "git add")}


@pytest.mark.parametrize("agent", AGENTS)
def test_strict_asks_only_about_the_models_unlisted_command(host, model, agent):
    host.repository()
    model.script = ["git log --format=%s | head -1; touch unlisted"]
    flags = ("--auto", "--profile", "strict", *SNAPSHOTS.get(agent, ()))
    host.sandbox("run", *flags, agent, *HEADLESS[agent], "Do the task", check=True)
    (result,) = model.turns[-1].results
    assert "start" in result and "--allow touch" in result
    assert not (host.project / "unlisted").exists()
    assert {event["subject"] for event in host.events(action="ask")} == {"touch unlisted"}
    assert marked(host) == [("prompt", "Do the task"), ("command", model.script[0])]
