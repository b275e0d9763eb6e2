"""Git's config format, and which changes to a repository's config cannot run code on the host."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

from sandbox.core.git.errors import GitFormatError, check_size

Entries = list[tuple[str, str | None]]
ValuesByKey = dict[str, list[str | None]]  # in a set of changes, no values stand for a removal

SIZE_LIMIT = 1 << 20
_KEYS_LIMIT = 4 << 20  # characters in all: each key repeats its section's name

_SECTION = re.compile(r'\[([A-Za-z0-9.-]+)(?:[ \t]+"((?:[^"\\\n]|\\[^\n])*+)")?\]')
_NAME = re.compile(r"([A-Za-z][A-Za-z0-9-]*)[ \t]*(=|\n)")
_BLANK = re.compile(r"(?:[ \t\r\n]+|[#;][^\n]*)*+")
_ESCAPES = {"n": "\n", "t": "\t", "b": "\b", "\\": "\\", '"': '"', "\n": ""}

_HARMLESS = r"""
    user\.(name|email)
  | core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|symlinks|precomposeunicode
          |autocrlf|eol|safecrlf|quotepath|longpaths|sparsecheckout|sparsecheckoutcone|untrackedcache)
  | extensions\.(objectformat|refstorage|worktreeconfig|relativeworktrees) | index\.sparse
  | branch\..+\.(remote|pushremote|merge|rebase|description|vscode-merge-base|gh-merge-base)
  | remote\..+\.(url|pushurl|fetch|tagopt|prune|promisor|partialclonefilter|gh-resolved) | remote\.pushdefault
  | submodule\.(active|.+\.(url|active|branch))
  | pull\.(rebase|ff) | push\.(default|autosetupremote) | fetch\.prune | merge\.(ff|conflictstyle)
  | rebase\.(autosquash|autostash) | rerere\.enabled | init\.defaultbranch | gc\.auto | maintenance\.auto
  | commit\.gpgsign | tag\.gpgsign | advice\.[a-z]+ | color\.ui
  | lfs\.(repositoryformatversion|.+\.(access|locksverify)) | core\.splitindex | index\.version
"""
_WAYS_TO_UPDATE = ("checkout", "rebase", "merge", "none")  # anything else is a command
_ADDRESSES = (".url", ".pushurl", ".remote", ".pushremote", ".pushdefault")
_REMOTES_ADDRESS = re.compile(r"remote\..+\.(push)?url", re.DOTALL)


def parse(data: bytes) -> Entries:
    """Keys read `section.Subsection.name`. A key with no `=` has the value None."""
    return [(key, value) for key, value, _, _ in _scan(_text_of(data))]


def with_values(data: bytes, changes: Mapping[str, list[str | None]]) -> bytes:
    """Gives those keys their new values: in place, in their section, or at the end. All else stays."""
    if not changes:
        return data
    text, kept, position = _text_of(data), [], 0
    found, left = list(_scan(text)), dict(changes)
    last_of_section = {key.rpartition(".")[0]: end for key, _, _, end in found}
    of_section: dict[str, list[str]] = defaultdict(list)
    for key in changes:
        of_section[key.rpartition(".")[0]].append(key)
    for key, _, start, end in found:
        section = key.rpartition(".")[0]
        is_last = last_of_section[section] == end
        keys = [name for name in (of_section[section] if is_last else [key]) if name in left]
        lines = "".join(_line(name, value) for name in keys for value in left.pop(name))
        if key in changes:
            kept.append(before := text[position:start].rstrip(" \t"))
            is_whole_line = before[-1:] in ("", "\n")
            kept.append(lines if is_whole_line else "\n" + lines)
            position = end + (text[end : end + 1] == "\n")
        elif lines:
            kept += [text[position:end], "\n", lines]
            position = end + (text[end : end + 1] == "\n")
    result = ("".join(kept) + text[position:]).rstrip("\n")
    result += "\n\n" if result.endswith("\\") else "\n"  # a backslash would continue into what follows
    return result.lstrip("\n").encode(errors="surrogateescape") + spelled(left)


def _line(key: str, value: str | None) -> str:
    return f"\t{key.rpartition('.')[2]}" + ("\n" if value is None else f" = {quote(value)}\n")


def spelled(values: Mapping[str, list[str | None]]) -> bytes:
    lines, last = [], None
    for key, each in values.items():
        first, has_subsection, subsection = key.rpartition(".")[0].partition(".")
        header = f"[{first} {quote(subsection)}]" if has_subsection else f"[{first}]"
        for value in each:
            if header != last:
                lines.append(header + "\n")
            lines.append(_line(key, value))
            last = header
    return "".join(lines).encode(errors="surrogateescape")


def differences(old: bytes, new: bytes) -> ValuesByKey:
    before, after = by_key(old), by_key(new)
    return {key: after.get(key, []) for key in {**before, **after} if before.get(key) != after.get(key)}


def _text_of(data: bytes) -> str:
    check_size(data, SIZE_LIMIT)
    text = data.decode("utf-8-sig", "surrogateescape").replace("\r\n", "\n") + "\n"
    if "\0" in text:
        raise GitFormatError("a NUL byte")
    return text


def _scan(text: str) -> Iterator[tuple[str, str | None, int, int]]:
    """Each key and value, with where it starts and ends."""
    section, position, room = "", 0, _KEYS_LIMIT
    while (blank := _BLANK.match(text, position)) and (position := blank.end()) < len(text):
        if header := _SECTION.match(text, position):
            name, subsection = header.groups()
            section = name.lower() + "."
            section += "" if subsection is None else _decoded_again(re.sub(r"\\(.)", r"\1", subsection)) + "."
            position = header.end()
        elif key := _NAME.match(text, position):
            value, position = _value(text, key.end()) if key[2] == "=" else (None, key.end())
            if (room := room - len(section) - len(key[1])) < 0:
                raise GitFormatError("too many keys, or too long ones")
            yield (
                section + key[1].lower(),
                value and _decoded_again(value),
                key.start(),
                position - (value is None),
            )
        else:
            raise GitFormatError(f"bad syntax on line {text.count(chr(10), 0, position) + 1}")


def _decoded_again(text: str) -> str:
    """Git reads bytes, so a quote or a backslash may have stood in the middle of a character."""
    return text if text.isascii() else text.encode(errors="surrogateescape").decode(errors="surrogateescape")


def _value(text: str, position: int) -> tuple[str, int]:
    parts: list[str] = []
    spaces, quoted = "", False
    while position < len(text) and (char := text[position]) != "\n":
        position += 1
        if not quoted and char in "#;":
            return "".join(parts), text.index("\n", position)
        if not quoted and char in " \t\r":
            spaces += char if parts else ""
            continue
        if char == '"':
            quoted, char = not quoted, ""
        elif char == "\\":
            if text[position] not in _ESCAPES:
                raise GitFormatError("an unknown escape")
            char, position = _ESCAPES[text[position]], position + 1
        if spaces or char:
            parts.append(spaces + char)
        spaces = ""
    if quoted:
        raise GitFormatError("an unclosed quote")
    return "".join(parts), position


def quote(value: str) -> str:
    return '"' + value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


@functools.cache
def _harmless() -> re.Pattern[str]:
    return re.compile(_HARMLESS, re.VERBOSE | re.DOTALL)


def objection(
    old: bytes, new: bytes, may_be_work_tree: Callable[[str], bool] = lambda _: False
) -> str | None:
    """The first changed key that is not known to be harmless."""
    try:
        before, after = by_key(old), by_key(new)
    except GitFormatError as error:
        return f"unreadable ({error})"
    for key in sorted(before.keys() | after.keys()):
        was, now = before.get(key, []), after.get(key, [])
        if was == now or (key == "core.worktree" and all(may_be_work_tree(value or "") for value in now)):
            continue
        section, _, name = key.rpartition(".")
        if key.startswith("submodule.") and name == "update" and all(v in _WAYS_TO_UPDATE for v in now):
            continue
        if key.startswith("remote.") and name == "mirror" and f"{section}.url" not in before:
            continue  # on a remote that is in use, it would force the user's next push
        if not _harmless().fullmatch(key):
            return key
        # `ext::` runs a command. Repointing a remote would divert the user's next push.
        if key.endswith(_ADDRESSES) and any(re.match(r"-|[\w+.-]+::", value or "") for value in now):
            return key
        if _REMOTES_ADDRESS.fullmatch(key) and now and f"{section}.url" in before:
            return key
    return None


def diversion(at_launch: bytes, new: bytes) -> str | None:
    """The first key by which a push that had a destination at the launch would now go elsewhere."""
    first, now = by_key(at_launch), by_key(new)
    known = {url for key, urls in first.items() if _REMOTES_ADDRESS.fullmatch(key) for url in urls}
    for key, values in sorted(now.items()):
        section, _, name = key.rpartition(".")
        if values == first.get(key):
            continue
        if _REMOTES_ADDRESS.fullmatch(key) and f"{section}.url" in first:
            return key
        is_choice = (
            key.startswith("branch.") and name in ("remote", "pushremote") and f"{section}.remote" in first
        )
        for value in values if known and (is_choice or key == "remote.pushdefault") else ():
            urls = [*now.get(f"remote.{value}.url", [value]), *now.get(f"remote.{value}.pushurl", [])]
            if value != "." and not known.issuperset(urls):
                return key
    return None


def by_key(data: bytes) -> ValuesByKey:
    values: ValuesByKey = {}
    for key, value in parse(data):
        values.setdefault(key, []).append(value)
    return values
