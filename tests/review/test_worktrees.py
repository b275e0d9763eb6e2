"""Sessions that run at once in linked worktrees of one repository."""

import pytest

from sandbox import api
from sandbox.changes.timeline.resting import resting_since
from tests.review.trees import snapshot
from tests.support.host import eventually
from tests.support.version_control import use_recent_tools

pytestmark = pytest.mark.fetched_tools


class Agent:
    """A session in a worktree of its own, which runs one line of shell at a time."""

    def __init__(self, host, name, flags):
        self.host, self.name, self.tree = host, name, host.project.parent / name
        script = 'while read -r line; do (set -e; eval "$line") >&2; echo $?; done'
        self.session = host.start("run", "--name", name, *flags, "sh", "-c", script, cwd=self.tree)

    def begin(self, line):
        self.session.stdin.write(f"{line}\n")
        self.session.stdin.flush()

    def wait(self):
        assert self.session.stdout.readline() == "0\n", self.session.communicate()[1]

    def do(self, line):
        """Its turn is over once it has rested, which it can only do after the `touch`."""
        self.begin(f"{line}; touch .")
        self.wait()
        folder = api.find(self.name, cwd=self.tree, env=self.host.env).folder
        eventually(lambda: resting_since(folder))

    def commit(self, text):
        self.do(f"echo {text} >> README; git commit -qam {text}")

    def stash(self, text):
        self.do(f"echo {text} >> README; git stash push -qm {text}")

    def end(self):
        self.session.communicate("")

    def undo(self, *options):
        self.host.sandbox("undo", self.name, "--yes", *options, cwd=self.tree, check=True)

    def work(self):
        """All that git knows of it."""
        self.host.git("fsck", "--full", "--strict")
        questions = (
            "status --short --branch",
            "ls-files --stage",
            f"log -g --format=%H%gs {self.name}",
            "log -g --format=%H%gs HEAD",
            f"for-each-ref refs/heads/{self.name} refs/heads/{self.name}-* refs/tags/{self.name}-*",
        )
        stashes = self.host.git("stash", "list", "--format=%H %gs").splitlines()
        answers = [self.host.git(*question.split(), cwd=self.tree) for question in questions]
        return answers, [line for line in stashes if f"On {self.name}:" in line], snapshot(self.tree)


@pytest.fixture(params=["files", "reftable"])
def agents(request, host):
    host.env["GIT_DEFAULT_REF_FORMAT"] = request.param
    flags = use_recent_tools(host)
    host.repository()
    for name in ("one", "two"):
        host.git("worktree", "add", "-qb", name, f"../{name}")
    started = [Agent(host, name, flags) for name in ("one", "two")]
    for agent in started:
        agent.do("true")
    yield started
    for agent in started:
        agent.session.kill()


def undo_each(first, second, before):
    theirs, own = second.work(), first.work()
    first.undo()
    assert (first.work(), second.work()) == (before[first], theirs)
    first.undo("--redo")
    assert (first.work(), second.work()) == (own, theirs)
    second.undo()
    assert (first.work(), second.work()) == (own, before[second])


@pytest.mark.parametrize("gc", ["", "one", "two", "two one"])
def test_undoing_one_session_leaves_the_others_interleaved_work(agents, gc):
    one, two = agents
    before = {agent: agent.work() for agent in agents}
    for turn in "12":
        for agent in agents:
            agent.commit(f"{agent.name}{turn}")
            agent.do(f"git branch {agent.name}-b{turn}; git tag {agent.name}-t{turn}")
            agent.stash(f"{agent.name}-s{turn}")
            if agent.name in gc and (turn == "1" or " " in gc):
                agent.do("git gc -q")
    two.do("echo staged > new; git add new")
    one.end()
    two.end()
    undo_each(one, two, before)


def test_they_commit_at_the_same_time_and_one_is_undone_while_the_other_runs(agents):
    one, two = agents
    before = one.work()
    for agent in agents:
        # Git itself gives up on a lock that stays taken, which a loaded machine can bring about.
        git = "git -c reftable.lockTimeout=60000 -c core.packedRefsTimeout=60000"
        agent.begin(
            f"for n in 1 2 3 4 5; do echo {agent.name}$n >> README; {git} commit -qam $n; "
            f"{git} branch {agent.name}-$n; done; {git} branch -qD {agent.name}-3"
        )
    for agent in agents:
        agent.wait()
    one.end()
    own, theirs = one.work(), two.work()
    result = one.host.sandbox("undo", "one", "--yes", cwd=one.tree)
    assert two.work() == theirs
    # All refs share the reftables, and writes that come at the same moment cannot be told apart there.
    is_refused = result.returncode == 1 and one.host.env["GIT_DEFAULT_REF_FORMAT"] == "reftable"
    assert one.work()[0][2:] == (own if is_refused else before)[0][2:], result.stdout
    two.commit("later")


def test_a_branch_that_both_moved_is_refused(agents):
    one, two = agents
    one.do("git branch shared; git commit -q --allow-empty -m 1; git branch -f shared")
    two.do("git commit -q --allow-empty -m theirs; git branch -f shared; git pack-refs --all")
    one.do("git commit -q --allow-empty -m 2; git branch -f shared")
    one.end()
    result = one.host.sandbox("undo", "one", "--yes", cwd=one.tree)
    assert result.returncode == 1 and "changed since: refs/heads/shared" in result.stdout


def test_pruning_spares_the_worktrees_that_a_session_is_not_shown(agents):
    one, two = agents
    host, folders = one.host, one.host.project / ".git/worktrees"
    for name in ("later", "removed"):
        host.git("worktree", "add", "-qb", name, f"../{name}")
    host.outside("rm", "-r", "../removed", check=True)
    two.do("echo staged > new; git add new")
    before = {name: snapshot(folders / name) for name in ("two", "later")}
    one.do(f"git worktree prune; ! rm {folders}/two/index {folders}/later/HEAD")
    host.run("git worktree prune", check=True)
    assert {name: snapshot(folders / name) for name in before} == before
    assert not (folders / "removed").exists()
