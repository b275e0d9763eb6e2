"""The user's own git settings, as the sandbox gets them.

Keys come along by an allowlist, since any section may hold a token. A conditional include stays one, with a
filtered copy of its file, so that git itself decides which identity a repository or a branch gets.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence

from sandbox.core.git.config import spelled
from sandbox.core.git.repository import GitSettings, Repository
from sandbox.core.git.signing import SWITCHES
from sandbox.core.git.user import config_files, config_folder, is_true
from sandbox.core.globs import absolute
from sandbox.core.linux.barriers import entries_of
from sandbox.core.linux.links import real_path_so_far
from sandbox.core.policy.reasons import OUTSIDE
from sandbox.core.walls.git_masks import FILTER_SETTINGS, MaskRules
from sandbox.core.walls.mounts import OURS, Mount, View
from sandbox.core.walls.plan_inputs import Need
from sandbox.core.walls.user_files import read_user_file

CONFIG = f"{OURS}/git/config"

# Not among these: credentials, addresses, signing, aliases, and the editor and pager of the host's desktop.
_SECTIONS = frozenset(
    """add advice am apply author blame branch checkout clean clone color column commit committer core diff
    feature fetch filter format gc grep hook i18n index init log mailmap merge notes pack pretty protocol
    pull push rebase rerere revert safe stash status submodule tag transfer user versionsort
    worktree""".split()  # noqa: SIM905
)
_LEFT_OUT = frozenset(
    """askpass editor external forcesignannotated fsmonitor gitproxy gpgsign guitool pager pushoption
    showsignature signingkey sshcommand tool url verifysignatures""".split()  # noqa: SIM905
)
_RULES = {"core.excludesfile": "ignore", "core.attributesfile": "attributes"}
_FILES = ("commit.template", "mailmap.file", "blame.ignorerevsfile", "diff.orderfile")
_COMMANDS = ("clean", "smudge", "process", "textconv", "driver", "command")
_NAMED_BY = "your git config"


def _is_carried(key: str, value: str | None) -> bool:
    has_login = value and "://" in value and re.search(r"://[^/\s]*@", value)
    return key.partition(".")[0] in _SECTIONS and key.rpartition(".")[2] not in _LEFT_OUT and not has_login


def needs_of(user: GitSettings, home: str) -> Iterator[Need]:
    for key, value in (entry for entries in user.entries.values() for entry in entries):
        if not (value and "/" in value and _is_carried(key, value)):
            continue
        if key.rpartition(".")[2] in _COMMANDS:
            yield Need("command", value, _NAMED_BY)
        elif value.startswith(("/", "~/")) and key in (*_FILES, "core.hookspath", "init.templatedir"):
            yield Need("file" if key in _FILES else "hooks", absolute(value, "/", home), _NAMED_BY)


def hooks_out_of_view(view: View, repository: Repository, project: str, home: str) -> Iterator[Need]:
    """The repository's hooks that the sandbox cannot see. Git would skip them silently."""
    named = repository.settings(home).values.get("core.hookspath")
    folder = absolute(named, project, home) if named else f"{repository.common_dir}/hooks"
    is_shown = view.shows(real_path_so_far(folder)) and os.access(folder, os.R_OK)
    for path in [entry.path for entry in entries_of(folder) if entry.is_symlink()] if is_shown else [folder]:
        if not view.shows(real := real_path_so_far(path)):
            yield Need("path", real, "this repository's git hooks", is_users_own=False)


def signing_notes(user: GitSettings) -> list[str]:
    switches = {
        key for each in user.entries.values() for key, value in each if key in SWITCHES and is_true(value)
    }
    what = " and ".join(sorted({f"{key.partition('.')[0]}s" for key in switches}))
    note = f"your git config signs {what}, but those made here are unsigned; to sign them: --sign"
    return [note] if what else []


class GitInside:
    def __init__(self, view: View, user: GitSettings, masks: MaskRules, home: str) -> None:
        self._view, self._user, self._masks, self._home = view, user, masks, home
        self._generated: dict[bytes, str] = {}

    def add(self, environ: Mapping[str, str], for_broker: Sequence[tuple[str, str]]) -> None:
        usual = {key: f"{config_folder(self._home, environ)}/{name}" for key, name in _RULES.items()}
        config = b"".join(self._setting(key, path) for key, path in usual.items())
        config += b"".join(self._copy_of(path, ()) for path in config_files(self._home, environ))
        config += b"".join(spelled({key: [value]}) for key, value in for_broker)
        self._view.add(Mount(CONFIG, "data", OUTSIDE, data=config + FILTER_SETTINGS))

    def _copy_of(self, path: str, above: tuple[str, ...]) -> bytes:
        copy, folder = b"", os.path.dirname(path)
        for key, value in self._user.entries.get(path, ()) if path not in above else ():
            if value and key.endswith(".path") and key.startswith(("include.", "includeif.")):
                included = self._copy_of(absolute(value, folder, self._home), (*above, path))
                if key == "include.path":
                    copy += included
                elif included:
                    key = re.sub(
                        r"(?<=^includeif\.gitdir)(/i)?:\./", lambda m: f"{m[1] or ''}:{folder}/", key
                    )
                    copy += spelled({key: [self._generate(included)]})
            elif _is_carried(key, value):
                copy += self._setting(key, value)
        return copy

    def _setting(self, key: str, value: str | None) -> bytes:
        """Each of the user's rule files gets the rules for masks at its end."""
        if key in _RULES:
            own = read_user_file(self._view, absolute(value or "/dev/null", "/", self._home))
            rules = own + b"\n" + (self._masks.ignore if _RULES[key] == "ignore" else self._masks.attributes)
            value = self._generate(rules) if rules.strip() else "/dev/null"
        return spelled({key: [value]})

    def _generate(self, data: bytes) -> str:
        if data not in self._generated:
            self._generated[data] = f"{OURS}/git/{len(self._generated)}"
            self._view.add(Mount(self._generated[data], "data", OUTSIDE, data=data))
        return self._generated[data]
