"""Finds the secrets that a command line names. It does no I/O, and knows them only by their names."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise, takewhile

# Below a home folder.
_WELL_KNOWN = r"""
    \.ssh(?!/(?:known_hosts|config|[^/\s]*\.pub)\b) | \.gnupg | \.password-store | \.aws | \.azure
  | \.netrc | \.git-credentials | \.pgpass | \.my\.cnf | \.pypirc | \.npmrc | \.vault-token
  | \.kube/config | \.docker/config\.json | \.cargo/credentials(?:\.toml)? | \.gem/credentials
  | \.config/(?:gh/hosts\.yml|gcloud|glab-cli|git/credentials|sops/age|google-chrome|chromium)
  | \.terraform\.d/credentials\.tfrc\.json | \.cache/huggingface/token | \.local/share/keyrings | \.mozilla
  | \.claude/\.credentials\.json | \.codex/auth\.json | \.(?:bash|zsh)_history
"""
_REST = r"""(?![\w.-]) (?:/[^\s'"`;|&<>(),:]{0,200})?"""
_INTERPRETER = r"\w*sh|python[\d.]*|node|perl|ruby|php"
_SCRIPT_FLAG = r"-\w{0,3}[cer]|--eval"
_LONGEST_TEXT = 1 << 17


@cache
def _pattern(home: str) -> re.Pattern[str]:
    homes = rf"~|\$HOME\"?|\$\{{HOME\}}\"?|{re.escape(home)}|/root|/home/[^/\s]{{1,64}}|\.\.(?:/\.\.){{0,20}}"
    found = rf"(?<![\w./~-]) (?: (?P<home>{homes})/(?:{_WELL_KNOWN}) | /etc/g?shadow | \.ssh/id_\w+ ) {_REST}"
    return re.compile(found, re.VERBOSE)


def may_name_a_secret(line: str) -> bool:
    """A quick first test."""
    return "/." in line or ".ssh/" in line or "/etc/" in line


def operands(argv: Sequence[str]) -> Iterator[str]:
    """Each word that could be a path, as in `cat PATH`, `--file=PATH`, `dd if=PATH` or `curl -d @PATH`."""
    for before, word in pairwise(argv):
        if not (word.startswith(("--exclude", "--ignore", "!")) or before in ("--exclude", "--exclude-dir")):
            yield word.rpartition("=")[2].removeprefix("@").removeprefix("file://")


def script_of(argv: Sequence[str]) -> str:
    """The text after `sh -c`, `python -c`, `node -e` and the like."""
    flags = list(takewhile(lambda word: word.startswith("-"), argv[1:]))
    is_interpreter = argv and re.fullmatch(_INTERPRETER, os.path.basename(argv[0]))
    if is_interpreter and any(re.fullmatch(_SCRIPT_FLAG, flag) for flag in flags):
        return "".join(argv[1 + len(flags) : 2 + len(flags)])[:_LONGEST_TEXT]
    return ""


def well_known(word: str, home: str, cwd: str) -> str | None:
    """Its absolute path, if this word is a well-known secret's."""
    match = _pattern(home).fullmatch(word) or _pattern(home).fullmatch(_absolute(word, cwd))
    return match and _spelled(match, home, cwd)


def well_known_in(script: str, home: str, cwd: str) -> Iterator[str]:
    return (_spelled(match, home, cwd) for match in _pattern(home).finditer(script))


def _spelled(match: re.Match[str], home: str, cwd: str) -> str:
    start, text = match["home"] or "", match[0]
    if start.startswith(("~", "$")):
        return _absolute(home + text[len(start) :], cwd)
    return _absolute(text, cwd if start else home)


def _absolute(word: str, cwd: str) -> str:
    return os.path.normpath(os.path.join(cwd, word))
