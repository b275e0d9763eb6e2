"""Three real agents work staged on one project, and are steered from a second terminal."""

import json
import re
import socket

import pytest

from tests.agents.test_real_agents import HEADLESS
from tests.review.trees import snapshot
from tests.session.test_watching import wait_for_row
from tests.support.host import SANDBOX, eventually, write
from tests.support.terminal import Tmux

pytestmark = pytest.mark.new_interpreter

SERVER = """
import os, socket, sys
listener = socket.create_server(("127.0.0.1", 3000))
if os.fork() == 0:
    os.setsid()
    while True:
        listener.accept()[0].sendall(sys.argv[1].encode())
"""


class Steps:
    """The scripted models. Each holds back its next command, or its last words, until that is released."""

    def __init__(self, scripts):
        self.scripts, self.released, self.results = scripts, dict.fromkeys(scripts, 0), {}

    def __call__(self, request):
        agent = re.search(r"the task of (\w+)", json.dumps(request.body))[1]
        self.results[agent] = request.results
        eventually(lambda: self.released[agent] > len(request.results), 280)
        return self.scripts[agent]

    def release(self, agent):
        self.released[agent] += 1

    def result(self, agent):
        eventually(lambda: len(self.results.get(agent, ())) == self.released[agent], 180)
        return self.results[agent][-1]

    def take(self, agent):
        self.release(agent)
        return self.result(agent)


@pytest.mark.timeout(600)
def test_two_are_applied_to_one_file_and_the_third_becomes_a_branch(host, model):
    host.repository({"app.py": "first\nsecond\nthird\n", "serve.py": SERVER})
    library = write(host.project.parent / "lib/notes", "from the sibling\n").parent
    serve = "python3 serve.py {} >/dev/null 2>&1 </dev/null".format
    model.script = steps = Steps(
        {
            "claude": [*[f"cat {library}/notes"] * 3, "sed -i s/first/FIRST/ app.py"],
            "pi": [serve("pi"), "sed -i s/third/THIRD/ app.py"],
            "goose": [serve("goose"), "sed -i s/first/1st/ app.py; git commit -qam 1st; touch draft"],
        }
    )
    before = snapshot(host.project)
    with Tmux(host, columns=120).start(SANDBOX, "ls", "--watch") as watch:
        try:
            for agent in steps.scripts:
                options = ("-d", "--stage", "--auto", "--name", agent, "--ask", "touch draft")
                host.sandbox("run", *options, agent, *HEADLESS[agent], f"the task of {agent}", check=True)
            watch.wait_for("3 sessions running")

            assert "No such file" in steps.take("claude")
            host.sandbox("grant", "claude", "--read", library, check=True)
            assert "from the sibling" in steps.take("claude")
            assert host.sandbox("exec", "pi", "--", "cat", library / "notes").returncode == 1
            host.sandbox("revoke", "claude", "--read", library, check=True)
            assert "from the sibling" not in steps.take("claude")

            for agent in ("pi", "goose"):
                steps.take(agent)
                said = host.sandbox("grant", agent, "--publish", "0:3000", check=True).stdout
                port = int(re.search(r"localhost:(\d+)", said)[1])
                with socket.create_connection(("127.0.0.1", port), 60) as connection:
                    assert connection.recv(100) == agent.encode()

            steps.take("claude")
            steps.take("pi")
            steps.release("goose")
            wait_for_row(watch, r"goose +request 1 +command +touch draft")
            watch.type("r")
            watch.answer("y")
            steps.result("goose")
            wait_for_row(watch, r"pi +running, staged +pi +1 file")
            assert host.sandbox("exec", "pi", "--", "cat", "app.py").stdout == "first\nsecond\nTHIRD\n"

            for agent in steps.scripts:
                steps.release(agent)
                wait_for_row(watch, rf"{agent} +(ended|exited)")
        finally:
            for agent in steps.scripts:
                steps.released[agent] = 100
                host.sandbox("stop", agent)

    assert snapshot(host.project) == before
    for agent in ("claude", "pi"):
        host.sandbox("apply", agent, "--yes", check=True)
    assert "--branch" in host.sandbox("apply", "goose", "--yes").stdout
    host.sandbox("apply", "goose", "--branch", "agent/goose", check=True)
    assert (host.project / "app.py").read_text() == "FIRST\nsecond\nTHIRD\n"
    assert host.git("status", "--short") == " M app.py\n"
    assert host.git("show", "agent/goose~:app.py") == "1st\nsecond\nthird\n"
    assert host.git("diff", "--name-only", "agent/goose~", "agent/goose") == "draft\n"
