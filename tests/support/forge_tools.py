"""A forge, its client, and tools that bring their own TLS: `python -m tests.support.forge_tools`."""

from tests.support.node import CACHE, ensure_conda_packages

PREFIX = CACHE / "forge"
PACKAGES = ("gitea=1.25.5", "gh=2.102.0", "uv=0.12.21", "pnpm=10.33.0", "rust=1.96.0")


def use_tools(host, *names):
    """Puts only these on the host's PATH. Returns the flags that show them to a sandbox."""
    assert (PREFIX / "installed.txt").exists(), "run: make test-setup"
    (folder := host.root / "tools").mkdir(exist_ok=True)
    for name in names:
        (folder / name).symlink_to(PREFIX.resolve() / "bin" / name)
    host.env["PATH"] = f"{folder}:{host.env['PATH']}"
    return "--read", PREFIX.resolve()


def install():
    ensure_conda_packages("Gitea, gh, uv, pnpm and Rust", PREFIX, PACKAGES)


if __name__ == "__main__":
    install()
