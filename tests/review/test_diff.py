import os
import pty
import random
import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandbox.changes.diff import lines
from sandbox.changes.versions.state import is_folder
from sandbox.changes.versions.tree import TOP, FileTree
from sandbox.core.git.ignore import Ignores
from sandbox.core.git.user import global_excludes
from tests.support.host import SANDBOX, write

POEM = "".join(f"line {number}\n" for number in range(30))


def on_terminal(host, *arguments, **env):
    leader, follower = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), follower)
    with subprocess.Popen([SANDBOX, *arguments], env=host.env | env, cwd=host.project, **streams):
        os.close(follower)
        output = b""
        with pytest.raises(OSError):
            while True:
                output += os.read(leader, 65536)
    os.close(leader)
    return output.decode()


def test_renames_modes_and_binary_files_apply_both_ways(host):
    host.repository({"moved": POEM + "a\n", "edited": POEM, "tool": "#!/bin/sh\n", "d/x": "x\n"})
    script = "mv moved here; mv edited also; sed -i s/17/x/ also; chmod +x tool; mv d e; cp /bin/true ."
    host.run(script, check=True)
    patch = host.sandbox("diff", errors=None, check=True).stdout
    for expected in (
        b"from moved\nrename to here",
        b"from edited\n",
        b"from d/x\n",
        b"new mode 100755",
        b"literal",
    ):
        assert expected in patch
    host.git("apply", "-R", input=patch, errors=None)
    assert host.git("status", "--short") == ""


def test_git_and_ignored_files_are_left_out_unless_asked(host):
    host.repository({"tracked.log": "old\n"})
    write(host.project / ".gitignore", "*.log\n")
    host.run("echo new | tee a.log tracked.log; git commit -qam x", check=True)

    def paths(*flags):
        return set(re.findall(r"^diff --git a/([^/ ]+)", host.sandbox("diff", *flags).stdout, re.MULTILINE))

    assert paths() == {"tracked.log"} and "--all shows them" in host.sandbox("diff").stderr
    assert paths("--ignored") == {"tracked.log", "a.log"}
    assert paths("--all") == {"tracked.log", "a.log", ".git"}
    assert paths("--path", "a.log") == {"a.log"}


def test_stat_names_the_command_and_the_diff_outlasts_later_edits(host):
    for name in ("a", "b", "c"):
        write(host.project / name, f"old {name}\n")
    host.run("sed -i s/old/new/ a; cp a made; rm b; mv c d", check=True)
    stat, patch = host.sandbox("diff", "--stat").stdout, host.sandbox("diff").stdout
    assert re.search(r"modified +a +\+1 -1 +\[\d+\] sed -i s/old/new/ a\n", stat)
    assert re.search(r"deleted +b +\+0 -1 +\[\d+\] rm b\n", stat)
    for name in ("a", "b", "c", "d", "made"):
        write(host.project / name, "later\n")
    assert host.sandbox("diff").stdout == patch


def test_colour_a_pager_and_escaping_on_a_terminal_only(host):
    host.run(r"printf 'one\033]0;title\007\n' > a", check=True)
    pager = "sed s/^/paged:/"
    assert "+one\x1b]0;title\a\n" in (piped := host.sandbox("diff", env={"PAGER": pager}).stdout)
    assert "\x1b[" not in piped and "paged" not in piped
    assert "paged:\x1b[32m+one\\x1b]0;title\\x07\x1b[m" in on_terminal(host, "diff", PAGER=pager)
    assert not re.search("\x1b|paged", on_terminal(host, "diff", "--no-pager", PAGER=pager, NO_COLOR="1"))


@pytest.mark.parametrize(
    ("name", "start"), [("ledger", '{"version":9}\n'), ("ledger", "junk"), ("results", "junk\n")]
)
def test_a_damaged_or_newer_file_gives_a_clear_error(host, name, start):
    host.run("echo new > a", check=True)
    next(host.state.glob(f"sessions/*/{name}")).write_text(start)
    result = host.sandbox("undo", "--yes", refused=True)
    assert result.returncode == 125 and re.search(f"{name} .*(damaged|newer)", result.stderr)


@given(st.lists(st.sampled_from(b"abcdefgh")), st.lists(st.sampled_from(b"abcdefgh")))
def test_the_edits_turn_the_old_lines_into_the_new(old, new):
    result = list(old)
    for edit in reversed(lines.edits(old, new)):
        result[edit.old_start : edit.old_end] = new[edit.new_start : edit.new_end]
    assert result == new


@pytest.mark.parametrize("seed", range(15))
def test_ignore_rules_agree_with_git(host, seed, monkeypatch):
    monkeypatch.setenv("HOME", str(host.home))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    choose = random.Random(seed).choice
    names = ["a", "ab", "b.c", "a b", "#x", "1"]
    parts = [*names, "*", "**", "a*", "*.c", "?", "[ab]*", "[!a]", "[[:digit:]]", "*a*b", r"\#x", "[a-c].c"]
    host.git("init", "-q")
    for _ in range(60):
        write(host.project / choose(["", "a", "ab", "a/a", "a/ab/a"]) / choose(names[2:]), "")
    for place in (".gitignore", "a/.gitignore", ".git/info/exclude", host.home / ".config/git/ignore"):
        rules = [
            choose(["", "", "!"])
            + choose(["", "/"])
            + "/".join(choose(parts) for _ in range(choose([1, 1, 2, 3])))
            for _ in range(3)
        ]
        text = "".join(rule + choose(["", "", "/", " "]) + choose(["\n", "\r\n"]) for rule in rules)
        write(host.project / place, choose(["", "\ufeff"]) + text)
    expected = set(host.git("ls-files", "-z", "--others", "--exclude-standard").split("\0")[:-1])
    with FileTree(str(host.project)) as tree:
        ignores = Ignores(tree.read, str(host.project), global_excludes(str(host.home), host.env))
        assert {
            p for p, state in tree.walk(TOP) if not is_folder(state) and not ignores.covers(p, False)
        } == expected


def test_an_ignore_rule_made_to_backtrack_is_answered():
    rules = b"*a" * 60 + b"b\n" + b"**/a/" * 40 + b"b\n"
    ignores = Ignores(lambda path, _: rules if path == ".gitignore" else None, "/nonexistent", b"")
    assert not ignores.covers("a/" * 100 + "a" * 200, False)
    assert ignores.covers("a" * 200 + "b", False)


def test_the_total_counts_links_and_no_folders(host):
    host.run("mkdir d; ln -s d link; : > d/file", check=True)
    assert host.sandbox("diff", "--stat").stdout.splitlines()[-1].startswith("2 files changed")
