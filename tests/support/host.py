"""A scratch user: a home, a project in it, and the real `sandbox` command with a cleared environment."""

import json
import subprocess
import sys
import time
from pathlib import Path

SANDBOX = str(Path(sys.executable).with_name("sandbox"))
PYTHON = sys.executable


class Host:
    def __init__(self, root):
        self.root = root
        self.home = root / "home"
        self.project = self.home / "work" / "app"
        self.project.mkdir(parents=True)
        self.state = self.home / ".local/state/sandbox"
        self.config = self.home / ".config/sandbox"
        self.env = {"HOME": str(self.home), "PATH": "/usr/local/bin:/usr/bin:/bin"}
        write(self.home / ".gitconfig", "[user]\nname = Test\nemail = test@example.com\n")

    def outside(self, *argv, check=False, env=None, cwd=None, **options):
        """Runs a command with no sandbox around it."""
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        options.setdefault("errors", "surrogateescape")
        result = subprocess.run(
            [str(word) for word in argv],
            env=self.env | (env or {}),
            cwd=cwd or self.project,
            capture_output=True,
            **{"timeout": 120} | options,
        )
        assert not check or result.returncode == 0, f"{result.returncode}: {result.stdout}{result.stderr}"
        return result

    def sandbox(self, *arguments, **options):
        result = self.outside(SANDBOX, *arguments, **options)
        assert 'File "' + str(Path(__file__).parents[2] / "sandbox") not in str(result.stderr), result.stderr
        return result

    def run(self, script, *flags, **options):
        """`sandbox run FLAGS sh -c SCRIPT`."""
        return self.sandbox("run", *flags, "sh", "-c", script, **options)

    def start(self, *arguments, env=None, **options):
        """`sandbox ARGUMENTS` in the background, on pipes."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(
            [SANDBOX, *map(str, arguments)],
            env=self.env | (env or {}),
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
        """The latest session's events whose fields have the wanted values."""
        output = self.sandbox("log", *filter(None, [session]), "--json", check=True).stdout
        return [e for e in map(json.loads, output.splitlines()) if wanted.items() <= e.items()]

    def report(self, session=None):
        return json.loads(self.sandbox("report", *filter(None, [session]), "--json", check=True).stdout)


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
