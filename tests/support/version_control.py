"""A git with reftables, Jujutsu, and what hooks into them: `python -m tests.support.version_control`."""

from tests.support.node import CACHE, ensure_conda_packages, ensure_packages

PREFIX = CACHE / "version-control"
PACKAGES = ("git=2.56.0", "jujutsu=0.40.0", "git-lfs=3.7.1", "lefthook=2.1.4", "mise=2026.4.3")
HUSKY = CACHE / "husky/node_modules/husky/bin.js"


def install():
    ensure_packages("husky", {"husky": "9.1.7"})
    ensure_conda_packages("git and Jujutsu", PREFIX, PACKAGES)


def use_recent_tools(host):
    """Puts them first on the host's PATH. Returns the flags that show them to a sandbox."""
    prefix = PREFIX.resolve()
    assert (prefix / "bin/jj").exists(), "run: .venv/bin/python -m tests.support.version_control"
    host.env["PATH"] = f"{prefix}/bin:{host.env['PATH']}"
    host.git("config", "--global", "maintenance.auto", "false")  # it would outlive its command, with a lock
    return "--read", prefix


if __name__ == "__main__":
    install()
