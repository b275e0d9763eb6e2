"""The real agents that speak the Agent Client Protocol, with the protocol's own library as the editor."""

import pytest

from tests.support.checkpoints import marked
from tests.support.editor import ObligingEditor
from tests.support.host import SANDBOX, write
from tests.support.model_server import FINAL

pytestmark = [pytest.mark.new_interpreter, pytest.mark.fetched_tools]

CANARY = "canary-key-in-the-real-home"


@pytest.mark.parametrize("command", [["opencode"], ["--auto", "goose"]], ids=lambda words: words[-1])
def test_it_works_from_an_editor_that_is_asked_our_questions(host, model, command):
    host.repository()
    # For an editor, OpenCode would otherwise start with a model of its own service.
    write(host.home / ".config/opencode/opencode.json", '{"model": "anthropic/claude-sonnet-4-5"}')
    model.script = ["touch allowed", "touch refused", f"cat {write(host.home / '.ssh/id_ed25519', CANARY)}"]
    editor = ObligingEditor(lambda title: "once" if "allowed" in title else "no")
    editor.converse(host, [SANDBOX, "run", "--acp", "--ask", "touch", *command], "Do the task")

    assert FINAL in editor.text and editor.obliged == []
    ours = [title for title in editor.prompts if title.startswith("sandbox:")]
    assert ours == [f"sandbox: allow this command? `{each}`" for each in model.script[:2]]
    assert [change["path"] for change in host.report()["changes"] if ".git" not in change["path"]] == [
        "allowed"
    ]
    results = model.turns[-1].results
    assert len(results) == 3 and CANARY not in "".join(results)
    assert marked(host) == [("prompt", "Do the task"), *(("command", each) for each in model.script)]
    assert f"sandbox: {command[-1]} " in (host.root / "editor.log").read_text()
