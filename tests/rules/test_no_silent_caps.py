"""A check looks at all of its input, or says that it did not."""

from sandbox.compare.activity import MOST_FILES, AgentActivity
from sandbox.drafts.importing import import_settings
from sandbox.drafts.sensitive import caution_for_command


def test_learn_sees_a_credential_however_late_it_comes():
    assert caution_for_command(["cat", *["notes"] * 200]) is None
    assert "credentials" in caution_for_command(["cat", *["notes"] * 200, "~/.ssh/config"])
    assert "credentials" in caution_for_command(["cat", "x" * 300 + "-secret"])


def test_compare_says_when_its_list_of_context_files_is_cut():
    def activity(files):
        start = {"action": "start", "agent": {"context": ["*.md"]}}
        agent = {"action": "exec", "outcome": "done", "seq": 1, "parent": 0, "argv": ["agent"]}
        read = {"action": "read", "outcome": "done", "process": 1}
        return AgentActivity([start, agent, *(read | {"path": f"/p/{n}.md"} for n in [*range(files), 0])])

    assert not activity(MOST_FILES).notes
    assert "more context files" in activity(MOST_FILES + 1).notes[0]


def test_import_does_not_spell_out_constants_that_double():
    rules = "A = ['x']\n" + "B = [A, A]\nA = [B, B]\n" * 10 + "prefix_rule(['ls'], A)"
    draft = import_settings(rules.encode(), "x.rules", None, "/p", "/home/u")
    assert "decision must be a string" in draft.text()
