"""An agent, a user beside it, checkpoints, rewinds, redos and kills in a seeded order, against a model.

The model is a copy of the tree at each checkpoint, and a list of what the user wrote since.
"""

import os
import random
import signal
import sqlite3
import stat
import sys
from contextlib import closing
from itertools import chain

import pytest

from sandbox.changes.diff.review import SessionReview
from sandbox.changes.timeline.timeline import Timeline
from tests.review.driven import DrivenSession
from tests.review.trees import populate, snapshot
from tests.support.host import write

SEEDS = int(os.environ.get("TIME_TRAVEL_SEEDS", "4"))
MOVES = 40
SHARED = [f"shared/{name}" for name in "abc"]

# Dies at one of its reports of progress.
DYING_REWIND = """
import itertools, os, sys
from sandbox.changes.restore.rewind import restoring
from sandbox.changes.timeline.timeline import CheckpointSpan
from sandbox.cli.undo_flow import UndoOptions, undo
from sandbox.record.sessions import SessionFolder

reports = itertools.count()

def progress(label, *_):
    if label != "comparing" and next(reports) == int(sys.argv[3]):
        os.kill(os.getpid(), 9)

folder, span = SessionFolder(sys.argv[1]), CheckpointSpan(int(sys.argv[2]))
with restoring(folder, span, progress) as (review, supervisor):
    undo(review, UndoOptions(yes=True), supervisor)
"""


class Moment:
    """A repository and a database are compared by what they hold, and the rest byte for byte."""

    def __init__(self, host):
        self.everything = snapshot(host.project)
        self.files = {
            p: held for p, held in self.everything.items() if not p.startswith((".git/", "data.db"))
        }
        script = (
            "git fsck --no-progress --no-dangling; git for-each-ref; git symbolic-ref HEAD; git ls-files -s"
        )
        self.git = host.outside("sh", "-ec", script, check=True).stdout
        copy = host.root / "copy.db"
        for suffix in ("", "-wal"):
            copy.with_name(copy.name + suffix).write_bytes(
                self.everything.get("data.db" + suffix, (0, b""))[1]
            )
        with closing(sqlite3.connect(copy)) as database:
            self.rows = [*database.execute("SELECT * FROM t"), *database.execute("PRAGMA integrity_check")]

    def contents(self):
        return {content for mode, content in self.files.values() if stat.S_ISREG(mode)}


class World:
    def __init__(self, host, seed):
        self.host, self.random, self.log = host, random.Random(seed), []
        for path in SHARED:
            write(host.project / path, f"{path}\n")  # each its own, or one could pass for another's move
        host.repository({"tracked": "start\n"})
        populate(host.project / "tree", seed)
        with closing(sqlite3.connect(host.project / "data.db")) as database:
            database.executescript(f"PRAGMA journal_mode = {('wal', 'delete')[seed % 2]}; CREATE TABLE t (v)")
        self.now = Moment(host)
        self.moments = [self.now]  # by checkpoint
        self.edited = [set()]  # by the user, since each checkpoint
        self.latest_edits = {}  # that neither the session nor a forced rewind has touched since
        self.precious = self.now.contents()  # what a checkpoint held, or the user wrote
        self.destroyed = set()  # of those, by the session or by us
        self.session, self.is_running = DrivenSession(host), True

    def move(self):
        moves = [self.user, self.rewind, self.rewind_and_redo, self.killed_rewind]
        if self.is_running:
            moves += [self.agent_files, self.agent_shared, self.checkpoint] * 3 + [
                self.agent_git,
                self.agent_sql,
            ] * 2
        self.log.append((move := self.random.choice(moves)).__name__)
        move()

    def word(self):
        return f"{len(self.log)}-{self.random.randrange(10**6)}"

    def look(self, by_user=False):
        earlier, self.now = self.now, Moment(self.host)
        if not by_user:
            self.destroyed |= (earlier.contents() - self.now.contents()) & self.precious

    def marked(self, moment):
        while len(self.moments) < len(self.session.api.checkpoints()):
            self.moments.append(moment)
            self.edited.append(set())
        self.precious |= moment.contents()

    def checkpoint(self):
        self.session.checkpoint()
        self.marked(self.now)

    def agent_files(self):
        self.session.python(f"with contextlib.chdir('tree'): Operations({self.word()!r}).run(6)")
        self.look()

    def agent_shared(self):
        path, word = self.random.choice(SHARED), self.word()
        ways = [
            f"echo {word} >> {path}",
            f"echo {word} > {path}",
            f"echo {word} > t; mv t {path}",
            f"rm -f {path}",
        ]
        self.log.append(way := self.random.choice(ways))
        self.session.sh(way)
        self.latest_edits.pop(path, None)
        self.look()

    def agent_git(self):
        word = self.word()
        ways = [
            f"echo {word} > tracked; git commit -qm {word} tracked",
            f"git switch -qc b{word}",
            "git gc -q",
            f"echo {word} > tracked; git stash -q -- tracked",
            f"git tag t{word}; git pack-refs --all",
        ]
        self.log.append(
            way := self.random.choice([*ways, ways[0], f"echo {word} > tracked; git add tracked"])
        )
        self.session.sh(way)
        self.look()

    def agent_sql(self):
        self.session.python(
            f"db = sqlite3.connect('data.db'); db.executescript('INSERT INTO t VALUES ({self.word()})')\n"
            "db.close()"
        )
        self.look()

    def user(self):
        path, word = self.random.choice([*SHARED, "mine"]), self.word()
        ways = [f"echo {word} >> {path}", f"echo {word} > {path}~; mv {path}~ {path}"]
        self.log.append(way := self.random.choice(ways))
        self.host.outside("sh", "-c", way + "; git status" * (self.random.random() < 0.3), check=True)
        self.look(by_user=True)
        self.latest_edits[path] = self.now.files[path]
        self.precious.add(self.now.files[path][1])
        for paths in self.edited:
            paths.add(path)

    def rewind(self, number=None, force=None):
        number = self.random.randrange(len(self.moments)) if number is None else number
        force = self.random.random() < 0.25 if force is None else force
        self.log.append((number, force))
        earlier, left = self.now, self.session.api.rewind(number, force=force)
        self.look()
        self.marked(earlier)
        then, edited = self.moments[number], self.edited[number]
        assert left.keys() <= (set() if force else edited), self.history(left, edited)
        assert without(self.now.files, edited) == without(then.files, edited)
        assert (self.now.git, self.now.rows) == (then.git, then.rows)
        for path, held in list(self.latest_edits.items()):
            if self.now.files.get(path) != held:
                assert path not in edited or (force and path != "mine"), path
                del self.latest_edits[path]

    def rewind_and_redo(self):
        earlier, edits = self.now, dict(self.latest_edits)
        self.rewind()
        if (rewound := self.now).everything != earlier.everything:
            self.host.sandbox("undo", "--redo", "--yes", check=True)
            self.look()
            self.marked(rewound)
            assert self.now.files == earlier.files
            assert (self.now.git, self.now.rows) == (earlier.git, earlier.rows)
            self.latest_edits = edits

    def killed_rewind(self):
        earlier, number = self.now, self.random.randrange(len(self.moments))
        self.log.append(
            arguments := [self.session.api.folder.path, str(number), str(self.random.randrange(30))]
        )
        result = self.host.outside(sys.executable, "-c", DYING_REWIND, *arguments)
        assert result.returncode in (0, -signal.SIGKILL), result.stderr
        self.host.sandbox("checkpoints", check=True)  # any command settles it
        self.look()
        self.marked(earlier)
        assert self.now.git in (earlier.git, self.moments[number].git)
        assert self.now.rows in (earlier.rows, self.moments[number].rows)
        self.rewind(number, force=False)

    def stop(self):
        self.log.append(how := self.random.choice([self.session.end, self.session.kill]))
        how()
        self.is_running = False

    def history(self, left, edited):
        """For a failure's message."""
        paths = sorted(left.keys() - edited or left, key=lambda path: "stay" in left[path])[:2]
        timeline = Timeline(self.session.api.folder)
        steps = chain(timeline.steps(), timeline.later_restores())
        return "\n".join([str(left), *(str(step) for step in steps if os.fsdecode(step.path) in paths)])

    def recoverable(self):
        with SessionReview(self.session.api.folder) as review:
            steps = chain(review.timeline.steps(), review.timeline.later_restores())
            return {review.contents.read(step.before) for step in steps if step.before} | self.now.contents()


def without(files, paths):
    return {path: held for path, held in files.items() if path not in paths}


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_rewind_gives_that_moments_tree_and_nothing_is_lost(host, seed):
    world = World(host, seed)
    with world.session:
        try:
            for count in range(MOVES):
                if count == MOVES - 5:
                    world.stop()
                world.move()
            world.rewind(0)
            assert world.destroyed and world.destroyed <= world.recoverable()
        finally:
            print(*world.log, sep="\n")
