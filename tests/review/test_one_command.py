"""`undo --process`: one command's changes, also to files that others changed."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandbox.changes.diff.merging import merge
from tests.review.driven import DrivenSession
from tests.review.test_undo import process_of
from tests.review.trees import differences, exactly, snapshot
from tests.support.host import write

POEM = "one\ntwo\nthree\nfour\n"


def take_back(host, *argv, **options):
    return host.sandbox("undo", "--yes", "--process", process_of(host, *argv), **options)


def test_one_commands_subtree(host):
    for name in ("a", "b", "d/x"):
        write(host.project / name, "old\n")
    write(host.project / "tidy.sh", "rm a; mv d e; sh -c 'echo made > e/y'\n")
    before = snapshot(host.project)
    host.run("sed -i s/old/new/ b; sh tidy.sh", check=True)
    host.sandbox("undo", "--yes", "--process", process_of(host, "sh", "tidy.sh"), check=True)
    assert differences(before, snapshot(host.project)) == {"b": "modified"}
    assert "not the start of a command" in host.sandbox("undo", "--process", "1", refused=True).stderr


@pytest.mark.parametrize("others", ["sed -i s/new/newer/ d/a", "rm d/a", "mv d e", "ln d/a c"])
def test_a_subtree_that_shares_a_path_with_others_is_refused(host, others):
    write(host.project / "d/a", "old\n")
    host.run(f"sed -i s/old/new/ d/a; {others}", check=True)
    after = exactly(host.project)
    result = host.sandbox("undo", "--yes", "--force", "--process", process_of(host, "sed"))
    assert result.returncode == 1 and "d/a" in result.stderr
    assert exactly(host.project) == after


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_an_edit_between_others_to_the_same_file(host, ending):
    file = host.project / "a"
    file.write_bytes(start := POEM.replace("\n", ending).encode())
    host.run("sed -i s/one/1/ a; sed -i s/two/2/ a; sed -i s/three/3/ a; echo five >> a", check=True)
    after = file.read_bytes()
    take_back(host, "sed", "-i", "s/two/2/", check=True)
    assert file.read_bytes() == after.replace(b"2", b"two")
    assert host.report()["session"]["undone"] == "part"
    take_back(host, "sed", "-i", "s/two/2/")
    assert file.read_bytes() == after.replace(b"2", b"two")
    host.sandbox("undo", "--redo", "--yes", check=True)
    assert file.read_bytes() == after
    take_back(host, "sed", "-i", "s/one/1/", check=True)
    take_back(host, "sed", "-i", "s/three/3/", check=True)
    assert file.read_bytes() == start.replace(b"two", b"2") + b"five\n"
    host.sandbox("undo", "--yes", check=True)
    assert file.read_bytes() == start


def test_the_users_later_edit_is_kept_and_still_counts_as_theirs(host):
    file = write(host.project / "a", POEM)
    host.run("sed -i s/one/1/ a; sed -i s/two/2/ a", check=True)
    file.write_text(file.read_text() + "mine\n")
    take_back(host, "sed", "-i", "s/one/1/", check=True)
    assert host.sandbox("undo", "--yes").returncode == 1
    assert file.read_text() == "one\n2\nthree\nfour\nmine\n"
    assert host.sandbox("undo", "--yes", "--since", host.report()["session"]["id"]).returncode == 1
    assert file.read_text() == "1\n2\nthree\nfour\nmine\n"  # as the user left it


def test_the_last_to_change_a_path_needs_no_merge(host):
    write(host.project / "binary", "\0old")
    write(host.project / "last.sh", "printf '\\0last' > binary; rm made\n")
    lib = write(host.project.parent / "lib/x", POEM).parent
    with DrivenSession(host, "--write", lib) as session:
        session.sh("printf '\\0first' > binary; echo first > made")
        session.checkpoint()
        session.sh("sh last.sh; sed -i s/one/1/ ../lib/x; sed -i s/four/4/ ../lib/x")
    take_back(host, "sh", "last.sh", check=True)
    assert [(host.project / name).read_text() for name in ("binary", "made")] == ["\0first", "first\n"]
    take_back(host, "sed", "-i", "s/one/1/", check=True)
    assert (lib / "x").read_text() == POEM.replace("four", "4")


def test_the_last_commit_is_taken_back_and_an_earlier_one_is_not(host):
    host.repository()
    with DrivenSession(host) as session:
        for word in ("one", "two"):
            session.sh(f"echo {word} >> README")
            session.checkpoint()
            session.sh(f"git commit -qam {word}")
    assert "its repository has moved on" in take_back(host, "git", "commit", "-qam", "one").stderr
    take_back(host, "git", "commit", "-qam", "two", check=True)
    host.git("fsck", "--full")
    assert host.git("log", "--format=%s").split() == ["one", "start"]
    assert host.git("status", "--short") == " M README\n"


@pytest.mark.parametrize(
    ("script", "why"),
    [
        ("sed -i s/one/1/ a b; sed -i s/1/I/ a", "the same lines were changed afterwards"),
        ("sed -i s/one/1/ a b; printf '\\0' >> a", "a binary file cannot be merged"),
        ("sed -i s/one/1/ a b; chmod +x a", "no version was saved between their changes"),
        ("sed -i 'w c' b; echo more >> c", "it was made then"),
    ],
)
def test_what_cannot_be_told_apart_changes_nothing(host, script, why):
    for name in "ab":
        write(host.project / name, POEM)
    host.run(script, check=True)
    after = exactly(host.project)
    result = take_back(host, "sed")
    assert result.returncode == 1 and why in result.stderr and exactly(host.project) == after


@pytest.mark.parametrize(
    ("base", "one", "other", "merged"),
    [
        ("a b ", "A b ", "a B ", "A B "),
        ("a b ", "a x b ", "a B ", "a x B "),
        ("a b ", "A b ", "A b c ", "A b c "),
        ("a b ", "a x b ", "a y b ", None),
        ("a b c ", "c ", "a x b c ", None),
        ("a b ", "a B", "a b c ", None),
        ("a b ", "b ", "A b ", None),
    ],
)
def test_merging(base, one, other, merged):
    base, one, other, merged = (x and x.replace(" ", "\n").encode() for x in (base, one, other, merged))
    assert merge(base, one, other) == merge(base, other, one) == merged


@given(st.lists(st.tuples(st.sampled_from([None, 0, 1]), st.integers(0, 3)), max_size=20))
def test_edits_to_different_lines_all_arrive(plan):
    def text(*sides):
        parts = (
            [f"new {number}.{part}" for part in range(count)] if side in sides else [f"old {number}"]
            for number, (side, count) in enumerate(plan)
        )
        return "".join(f"{line}\n" for part in parts for line in part).encode()

    assert merge(text(), text(0), text(1)) == text(0, 1)


def test_a_command_that_only_wrote_to_a_redirection_is_told_so(host):
    host.run("seq 3 > out", check=True)
    assert "is its shell's" in take_back(host, "seq", check=True).stdout
