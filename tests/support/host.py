"""A scratch user: a home, a project in it, and the real `sandbox` command with a cleared environment."""

import glob
import json
import subprocess
import sys
import time
from pathlib import Path

from sandbox import api
from tests.support.preloaded import Process

SANDBOX = str(Path(sys.executable).with_name("sandbox"))
PYTHON = sys.executable

USAGE_ERROR, REFUSED, CANNOT_RUN, NOT_FOUND = 2, 125, 126, 127
PATIENCE = 120  # seconds; only bounds a failing test


class Host:
    """`sandbox`, `run` and `start` fail the test unless the product did its job: see `Outcome`."""

    def __init__(self, root):
        self.root = root
        self.program = SANDBOX
        self.preloaded = None  # if set, `sandbox` and `start` fork it where they can
        self.home = root / "home"
        self.project = self.home / "work" / "app"
        self.project.mkdir(parents=True)
        self.state = self.home / ".local/state/sandbox"
        self.config = self.home / ".config/sandbox"
        self.env = {"HOME": str(self.home), "PATH": "/usr/local/bin:/usr/bin:/bin"}
        write(self.home / ".gitconfig", "[user]\nname = Test\nemail = test@example.com\n")

    def outside(self, *argv, check=False, env=None, cwd=None, **options):
        """Runs a command with no sandbox around it."""
        result = self._complete(None, argv, env, cwd, **options)
        assert not check or result.returncode == 0, f"{result.returncode}: {result.stdout}{result.stderr}"
        return result

    def sandbox(self, *arguments, check=False, refused=False, aborted=False, under=(), **options):
        """`under` is a command that starts ours, such as `prlimit …`."""
        outcome = Outcome(arguments, self.env | (options.get("env") or {}), refused, aborted)
        argv = [*map(str, (*under, self.program, *arguments))]
        result = self._complete(self._to_fork(argv), argv, **options)
        assert not check or result.returncode == 0, f"{result.returncode}: {result.stdout}{result.stderr}"
        assert 'File "' + str(Path(__file__).parents[2] / "sandbox") not in str(result.stderr), result.stderr
        outcome.check(result.returncode, result.stderr)
        return result

    def _to_fork(self, argv):
        return self.preloaded if argv[0] == SANDBOX else None

    def _complete(self, preloaded, argv, env=None, cwd=None, input=None, timeout=PATIENCE, **options):
        """As `subprocess.run`."""
        usual = {
            "stdin": subprocess.DEVNULL if input is None else subprocess.PIPE,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "errors": "surrogateescape",
            "env": self.env | (env or {}),
            "cwd": cwd or self.project,
        }
        with Process(preloaded, [*map(str, argv)], **usual | options) as process:
            try:
                output, errors = process.communicate(input, timeout)
            except BaseException:
                process.kill()
                raise
        return subprocess.CompletedProcess(process.args, process.returncode, output, errors)

    def run(self, script, *flags, **options):
        """`sandbox run FLAGS sh -c SCRIPT`."""
        return self.sandbox("run", *flags, "sh", "-c", script, **options)

    def start(self, *arguments, refused=False, aborted=False, unchecked=False, env=None, **options):
        """`sandbox ARGUMENTS` in the background, on pipes. Waiting for it checks its outcome.

        `unchecked` is for a race in which either outcome is right. The test must then show which it was.
        """
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        env, argv = self.env | (env or {}), [self.program, *map(str, arguments)]
        return _Background(
            None if unchecked else Outcome(arguments, env, refused, aborted),
            self._to_fork(argv),
            argv,
            env=env,
            **{"cwd": self.project, "text": True} | pipes | options,
        )

    def git(self, *arguments, **options):
        return self.outside("git", *arguments, check=True, **options).stdout

    def repository(self, files=None):
        """Makes the project a repository with one commit."""
        for name, text in (files or {"README": "hello\n"}).items():
            write(self.project / name, text)
        self.git("init", "-q", "-b", "main")
        self.git("add", "-A")
        self.git("commit", "-qm", "start")

    def events(self, session=None, **wanted):
        """The latest session's events whose fields have the wanted values, as `log --json` gives them."""
        return [event for event in self._find(session).events() if wanted.items() <= event.items()]

    def report(self, session=None):
        """As `report --json` gives it."""
        return json.loads(json.dumps(self._find(session).report()))

    def _find(self, session):
        return api.find(session, cwd=self.project, env=self.env)


class Outcome:
    """Without this, a test that an act had no effect would also pass when nothing ran at all.

    By default, `run` must leave a record of its command's exec and must not end as our failure, and
    any other command must be neither refused nor misspelt. A test that expects otherwise says so:

    refused=True   the command was turned down; for `run`, nothing was executed
    aborted=True   we ended the session with status 125; the test must show why
    """

    def __init__(self, arguments, env, refused, aborted):
        self._launches = arguments[:1] == ("run",) and arguments[1:] not in [("--help",), ("-h",)]
        self._env, self._refused, self._aborted = env, refused, aborted
        self._earlier = self._session_ids()

    def check(self, status, errors=""):
        said = f"status {status}: {errors}"
        if self._aborted:
            assert status == REFUSED, f"not aborted; {said}"
        elif self._refused:
            refusals = (REFUSED, CANNOT_RUN, NOT_FOUND) if self._launches else (REFUSED, USAGE_ERROR)
            assert status in refusals and not (self._launches and self._ran()), f"not refused; {said}"
        elif self._launches:
            assert self._ran(), f"the command never ran (if that is right, pass refused=True); {said}"
            assert status != REFUSED, f"the session failed (if that is right, pass aborted=True); {said}"
        else:
            assert status not in (REFUSED, USAGE_ERROR), (
                f"refused (if that is right, pass refused=True); {said}"
            )

    def _session_ids(self):
        state = self._env.get("XDG_STATE_HOME") or f"{self._env['HOME']}/.local/state"
        return {
            Path(path).parent.name
            for path in glob.glob(f"{glob.escape(state)}/sandbox/sessions/*/session.json")
        }

    def _ran(self):
        return any(_has_run(api.find(id, env=self._env)) for id in self._session_ids() - self._earlier)


def _has_run(session):
    if session.state() == "running":  # a detached launch returns once it has released its command
        return True
    if (info := session.info()).observe == "basic":  # it only samples execs
        return info.reason != "failed"
    return any(e["action"] == "exec" and e["outcome"] in ("done", "unconfirmed") for e in session.events())


class _Background(Process):
    def __init__(self, outcome, preloaded, argv, **options):
        self._outcome = outcome
        super().__init__(preloaded, argv, **options)

    def wait(self, timeout=None):
        status = super().wait(timeout)
        outcome, self._outcome = self._outcome, None
        if outcome and status >= 0:  # else the test has killed it
            outcome.check(status)
        return status


def write(path, text, mode=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    if mode is not None:
        path.chmod(mode)
    return path


def eventually(condition, seconds=30):
    """Waits for a true value and returns it. The limit only bounds a failing test."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value
