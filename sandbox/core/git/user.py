"""Where the user's own git files are."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from sandbox.core.errors import SandboxError
from sandbox.core.git.repository import GitSettings, is_included, read_settings
from sandbox.core.globs import absolute
from sandbox.core.linux.beneath import read_file

_LARGEST_RULES = 1 << 20


def config_folder(home: str, environ: Mapping[str, str]) -> str:
    return f"{environ.get('XDG_CONFIG_HOME') or f'{home}/.config'}/git"


def config_files(home: str, environ: Mapping[str, str]) -> list[str]:
    """The system's and the user's, in git's order: a later one wins."""
    usual = [f"{config_folder(home, environ)}/config", f"{home}/.gitconfig"]
    own = [environ["GIT_CONFIG_GLOBAL"]] if "GIT_CONFIG_GLOBAL" in environ else usual
    return [path for path in (environ.get("GIT_CONFIG_SYSTEM", "/etc/gitconfig"), *own) if path]


def user_settings(home: str, environ: Mapping[str, str]) -> GitSettings:
    """With every file that is included under any condition."""
    return read_settings(config_files(home, environ), home, None)


def read_rules(path: str) -> bytes:
    """An ignore or attributes file. Rules that cannot be read ignore nothing, so they hide no change."""
    try:
        return read_file(path, _LARGEST_RULES)
    except OSError:
        return b""


def global_excludes(home: str, environ: Mapping[str, str]) -> bytes:
    """The user's own ignore rules."""
    try:
        named = read_settings(config_files(home, environ), home, git_dir="").values.get("core.excludesfile")
        return read_rules(absolute(named or f"{config_folder(home, environ)}/ignore", "/", home))
    except (OSError, SandboxError):
        return b""


def settings_for(
    home: str, environ: Mapping[str, str], git_dir: str, urls: Sequence[str] = ()
) -> list[tuple[str, str | None]]:
    """The user's own, in git's order, as they apply to a repository with those remotes.

    Nothing is read from the repository, so an include for a branch does not count.
    """
    files = config_files(home, environ)
    entries = read_settings(files, home, None).entries

    def flattened(path: str, above: tuple[str, ...]) -> Iterator[tuple[str, str | None]]:
        for key, value in entries.get(path, ()) if path not in above else ():
            if not key.startswith(("include.", "includeif.")):
                yield key, value
            elif value and is_included(key, home, git_dir, urls):
                yield from flattened(absolute(value, os.path.dirname(path), home), (*above, path))

    return [*(entry for path in files for entry in flattened(path, ())), *settings_in(environ)]


def settings_in(environ: Mapping[str, str]) -> Iterator[tuple[str, str | None]]:
    with suppress(ValueError):  # like git's strtoul, `int` takes " +1"
        for number in range(min(int(environ.get("GIT_CONFIG_COUNT", "")), len(environ))):
            yield environ.get(f"GIT_CONFIG_KEY_{number}", ""), environ.get(f"GIT_CONFIG_VALUE_{number}")


def is_true(value: str | None) -> bool:
    """A key with no value is true too."""
    return value is None or value.lower() in ("true", "yes", "on", "1")
