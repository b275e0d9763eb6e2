"""Our readers of git's formats, with git itself as the witness."""

import os
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandbox.core.git import config as gitconfig
from sandbox.core.git import ignore, pointers
from sandbox.core.git import index as gitindex
from sandbox.core.git.errors import GitFormatError
from sandbox.core.policy.protection import Protection
from tests.support.host import Host, write

PIECES = [
    "[core]",
    '[a "B\\"c"]',
    "[A.b]",
    "pager",
    "X",
    " = ",
    "=",
    '"',
    "\\",
    "\\\n",
    "\n",
    "\n",
    "\r\n",
    "\r",
    "#",
    ";",
    " ",
    "\\n",
    "v",
]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES), max_size=12))
def test_what_we_accept_git_reads_the_same_way(tmp_path_factory, pieces):
    data = ("[user]\nname = " + "".join(pieces)).encode()
    try:
        ours = gitconfig.parse(data)
    except GitFormatError:
        return
    root = tmp_path_factory.getbasetemp() / "gitconfig"
    (path := write(root / "config", "")).write_bytes(data)
    listing = os.popen(f"git config -z -l -f {path}")
    entries = [entry.decode().partition("\n") for entry in listing.buffer.read().split(b"\0")[:-1]]
    assert listing.close() is None

    def spaced(value):  # versions of git differ in the blanks that they keep
        return value and " ".join(value.split())

    assert [(key, spaced(value)) for key, value in ours] == [
        (k, spaced(v) if has else None) for k, has, v in entries
    ]


@given(st.binary(max_size=200))
def test_damaged_input_ends_cleanly(data):
    assert isinstance(gitconfig.objection(b"", data), str | None)
    for version in (2, 4):
        with pytest.raises(GitFormatError):
            list(gitindex.entries(b"DIRC\0\0\0" + bytes([version]) + b"\xff" * 4 + data))


@pytest.mark.parametrize("hashed_with", ["sha1", "sha256"])
@pytest.mark.parametrize("version", ["2", "3", "4"])
def test_the_index(tmp_path, version, hashed_with):
    host = Host(tmp_path)
    host.git("init", "-q", f"--object-format={hashed_with}")
    host.repository({name: name for name in ("a", "dir/a", "dir/" + "long" * 50, "dir/z", "é")})
    host.git("update-index", "--index-version", version, *["--skip-worktree", "a"] * (version != "2"))
    index = (host.project / ".git/index").read_bytes()
    names = [os.fsencode(name) for name in host.git("ls-files", "-z").split("\0")[:-1]]
    assert [name for name, _ in gitindex.entries(index)] == names
    assert all(gitindex.is_blob(name, gitindex.blob_of(index, name)) for name in names)
    assert gitindex.blob_of(index, b"z") is None
    assert list(gitindex.paths_in(index, b"dir")) == names[1:4]
    host.git("update-index", "--chmod=+x", "dir/a")
    changed = set(gitindex.entries((host.project / ".git/index").read_bytes())) - set(gitindex.entries(index))
    assert [name for name, _ in changed] == [b"dir/a"]


@pytest.mark.parametrize(
    ("path", "rule"),
    [
        ("/p/.ENVRC", "/p/.envrc"),
        ("/p/sub/.envrc", None),
        ("/p/x/y/ci.yml", "/p/**/*.yml"),
        ("/p/.git/hooks/pre-push", "git hooks"),
        ("/p/.git/hooks/pre-push.sample", None),
        ("/p/.git/modules/a/b/config", "git config"),
        ("/p/.git/worktrees/w/commondir", "git pointer"),
        ("/p/.git/refs/heads/config", None),
        ("/p/.git/modules/a/refs/heads/hooks/x", None),
    ],
)
def test_protection(path, rule):
    protection = Protection(["/p/.envrc", "/p/**/*.yml"], [])
    reason = protection.reason_for(path)
    assert (reason and str(reason)) == (rule and f"protected: {rule}")
    assert not rule or protection.concerns(os.path.dirname(path))


def test_a_hostile_config_of_the_largest_size_takes_neither_minutes_nor_gigabytes():
    assert gitconfig.parse(b"[a]\nb = " + b'"" ' * 340_000 + b"c") == [("a.b", "c")]
    assert "keys" in gitconfig.objection(b"", b"[" + b"a" * 20_000 + b"]\n" + b"b\n" * 5000)


@pytest.mark.parametrize(
    ("added", "objection"),
    [
        ('[user]\nname = A\n[remote "new"]\nurl = https://b.test/r', None),
        ("[core]\nfsmonitor = ./x", "core.fsmonitor"),
        ("[include]\npath = ../x", "include.path"),
        ('[remote "new"]\nurl = ext::sh x', "remote.new.url"),
        ('[branch "main"]\nremote = --upload-pack=x', "branch.main.remote"),
        ('[remote "origin"]\npushurl = https://b.test/r', "remote.origin.pushurl"),
    ],
)
def test_only_harmless_changes_to_a_config_pass(added, objection):
    old = b'[core]\npager = less\n[remote "origin"]\nurl = https://a.test/r\n'
    assert gitconfig.objection(old, old + added.encode()) == objection


def test_an_index_whose_paths_each_repeat_the_last_is_refused():
    def entry(suffix):  # its flags, that it drops nothing of the last path, and what it adds
        return bytes(60) + b"\x0f\xff\0" + suffix + b"\0"

    index = b"DIRC" + struct.pack(">II", 4, 20_001) + entry(b"a" * 40_000) + entry(b"a") * 20_000
    with pytest.raises(GitFormatError, match="too many paths"):
        sum(1 for _ in gitindex.entries(index))


@pytest.mark.parametrize(
    ("path", "data", "named"),
    [
        ("/p/.git", b"gitdir: ../a b \r\n", "/p/../a b "),
        ("/p/.git", b"gitdir:/x", None),
        ("/p/.git", b"gitdir: \n", None),
        ("/g/commondir", b"../..\n", "/g/../.."),
        ("/g/gitdir", b"/w/.git\n", "/w/.git"),
    ],
)
def test_pointers(path, data, named):
    assert pointers.parse(data, path) == named


@pytest.mark.parametrize(
    ("parse", "data"),
    [
        (lambda data: pointers.parse(data, "/.git"), b"gitdir: x\0y"),
        (lambda data: pointers.parse(data, "/.git"), b"gitdir: x" + b"\n" * pointers.SIZE_LIMIT),
        (gitconfig.parse, b"#" * (gitconfig.SIZE_LIMIT + 1)),
        (ignore.parse, b"a\n" * 10_001),
        (gitindex.hash_size, b"DIRC\0\0\0\5\0\0\0\0"),
    ],
    ids=["NUL", "pointer", "config", "ignore", "index"],
)
def test_each_parser_has_limits_and_the_one_error(parse, data):
    with pytest.raises(GitFormatError):
        parse(data)


def test_a_bracket_that_never_closes_matches_nothing_and_does_not_backtrack():
    rules = ignore.parse(b"[" + b"\\a" * 100 + b"\n" + b"[" * 90_000 + b"\n[a\n")
    assert rules.ignores("[a", False) is None


def test_rules_beyond_the_limits_hide_no_change():
    files = {".gitignore": b"*.log\n", "sub/.gitignore": b"x\n" * 20_000}
    ignores = ignore.Ignores(lambda path, _: files.get(path), "/nonexistent", b"")
    assert [ignores.covers(path, False) for path in ("a.log", "sub/a.log", "sub/x")] == [True, False, False]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[a]\n\tx = 1\n\ty = 2 # c\n[b]\nz\n",
        "[a] x = 1\r\n[b]\r\nx\r\n[a]\r\nx = 2",
        "[a]\nw = \\",
        "[a]\nx\nx",
    ],
)
@pytest.mark.parametrize(
    "changes", [{"a.x": []}, {"a.x": ["3", None], "a.n": ['"\n']}, {"b.z": ["1"], "c.D.e": [""]}]
)
def test_new_values_change_nothing_else_and_repeat_no_section(text, changes):
    new = gitconfig.with_values(text.encode(), changes)
    assert gitconfig.by_key(new) == {
        k: v for k, v in (gitconfig.by_key(text.encode()) | changes).items() if v
    }
    assert new.count(b"[a]") <= max(text.count("[a]"), 1)
