"""Where the user's own git files are."""

from collections.abc import Mapping

from sandbox.core.errors import SandboxError
from sandbox.core.git.repository import GitSettings, read_settings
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
