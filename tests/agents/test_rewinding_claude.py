"""Real Claude Code wrecks the project, and the user takes that back without leaving its screen."""

import json
import re

import pytest

from tests.agents.test_real_agents import READY, press_until
from tests.session.test_rewind_key import ARMED, LIST, RETURN, choose
from tests.support.host import SANDBOX, eventually
from tests.support.model_server import FINAL
from tests.support.terminal import Tmux

pytestmark = pytest.mark.new_interpreter

TURNS = {
    "Add the feature": [
        "echo 'def feature(): pass' >> src/app.py",
        "git commit -qam feature",
        "echo idea > draft",
    ],
    "Tidy up a little": ["git reset -q --hard HEAD~1 && git clean -fdq", "rm -rf src; echo junk > README"],
    "Add its test": ["grep -q feature src/app.py && echo 'feature()' > src/test.py"],
}


def test_three_prompts_of_which_the_second_is_rewound_from_the_keyboard(host, model):
    def send(prompt):
        model.script += TURNS[prompt]
        tmux.type(prompt)
        tmux.wait_for(prompt)
        press_until(tmux, "Enter", lambda: any(prompt in json.dumps(turn.body) for turn in model.turns))
        eventually(lambda: FINAL in tmux.screen().rpartition(prompt)[2], 120)

    def files():
        found = (path for path in host.project.rglob("*") if path.is_file() and ".git" not in path.parts)
        return {str(path.relative_to(host.project)): path.read_text() for path in found}

    host.repository({"README": "hello\n", "src/app.py": "# app\n", "notes": ""})
    model.script = []
    first, second, third = TURNS
    with Tmux(host, rows=50, columns=120).shell() as tmux, Tmux(host).shell() as other:
        try:
            tmux.enter(SANDBOX, "run", "--auto", "claude")
            tmux.wait_for("Trust this folder?")
            press_until(tmux, "Down", lambda: re.search(r"\S Yes, I trust", tmux.screen()))
            press_until(tmux, "Enter", lambda: "Trust this folder?" not in tmux.screen())
            tmux.wait_for(READY["claude"], 120)
            send(first)
            good = files()
            send(second)
            assert files() == {"README": "junk\n", "notes": ""}

            other.type(
                "n=0; until [ -e ~/enough ]; do echo $((n += 1)) >> notes; sleep 0.02; done; echo wrote $n.\r"
            )
            eventually((host.project / "notes").read_text)
            tmux.press("C-^")
            listed = tmux.wait_for(LIST)
            assert all(text in listed for text in (first, second, *TURNS[first][1:], *TURNS[second]))
            choose(tmux, second)
            tmux.press("Enter")
            tmux.wait_for("-def feature(): pass")
            tmux.type("r")
            assert "notes" not in tmux.wait_for(ARMED)
            tmux.type("y")
            assert "not all" not in tmux.wait_for(RETURN)
            tmux.press("Enter")
            (host.home / "enough").touch()
            count = int(eventually(lambda: re.search(r"wrote (\d+)\.", other.screen()))[1])

            assert second in tmux.wait_for(READY["claude"])
            send(third)
        finally:
            host.sandbox("stop")

    notes = "".join(f"{number + 1}\n" for number in range(count))
    assert files() == good | {"notes": notes, "src/test.py": "feature()\n"}
    assert host.git("log", "--format=%s").split() == ["feature", "start"]
    host.git("fsck", "--strict")
    assert json.dumps(model.turns[-1].body).count("took files back") == 1
