from sandbox.changes.restore.plan import RestoreRefusal
from sandbox.cli.edit_view import show_left


def test_refusals_in_a_git_folder_are_grouped_whatever_their_wording(capsys):
    left = [(".git/HEAD", "busy"), (".git/index", "busy"), (".git/config", "changed"), ("a", "busy")]
    show_left("Refused:", [RestoreRefusal(*each) for each in left])
    assert capsys.readouterr().out == "Refused:\n  .git/: busy\n  .git/config: changed\n  a: busy\n"
