"""The observer writes git's config for the sandbox. The host's git must never meet half of one."""

import pytest

from tests.support.host import write
from tests.support.workers import altered

# The observer fails at its first call of this kind, as if it had been killed there.
CUT_SHORT = """
import builtins, io, os
from sandbox.core.guards import git_config
class Cut(io.BufferedWriter):
    def truncate(self, *size):
        self.flush()
        os._exit(0)
def cut_open(fd, mode):
    return Cut(io.FileIO(fd, "w")) if mode == "wb" else builtins.open(fd, mode)
git_config.open = cut_open
"""


def test_the_old_texts_tail_never_becomes_a_setting(host):
    host.repository()
    config = host.project / ".git/config"
    original = config.read_text()
    write(config, original + "#[core] fsmonitor = made-up\n")
    script = f"head -c {len(original)} .git/config > .git/config.lock; echo >> .git/config.lock; "
    host.run(script + "mv .git/config.lock .git/config", under=altered(host, CUT_SHORT), aborted=True)
    assert config.read_text().strip() == original.strip()
    assert (host.project / ".git/config.lock").read_text() == original + "\n"


def test_a_disk_that_fills_up_changes_no_setting(host):
    host.repository()
    original = (host.project / ".git/config").read_text()
    limit = """
        import resource, signal
        from sandbox.core.guards import git_config
        def commit(*arguments, really=git_config.GitConfigs.commit):
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, resource.RLIM_INFINITY))
            really(*arguments)
        git_config.GitConfigs.commit = commit
    """
    assert host.run(f"git config user.name {'x' * 2000}", under=altered(host, limit)).returncode != 0
    assert (host.project / ".git/config").read_text().strip() == original.strip()


@pytest.mark.parametrize("name", ["a much longer name than before", "b"])
def test_a_config_behind_a_wall_keeps_its_wall(host, name):
    host.repository()
    host.git("config", "user.name", "middling")
    expected = (host.project / ".git/config").read_text().replace("middling", name)
    host.run(f"git config user.name '{name}' && grep -q '/.git/config ro' /proc/self/mountinfo", check=True)
    assert (host.project / ".git/config").read_text() == expected and not host.events(action="gap")
