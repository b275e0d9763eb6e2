"""A real session that does what the test tells it, a step at a time."""

import json
import signal
from contextlib import suppress
from pathlib import Path

import psutil

from sandbox import api
from tests.support.host import eventually

_OPERATIONS = Path(__file__).with_name("operations.py").read_text().partition("\nif __name__")[0]
_LOOP = """
import json, sqlite3, subprocess
print("ready", flush=True)
for line in sys.stdin:
    exec(json.loads(line))
    print("done", flush=True)
"""


class DrivenSession:
    def __init__(self, host, *flags, **options):
        self.host = host
        command = ["/usr/bin/python3", "-c", _OPERATIONS + _LOOP]
        self.process = host.start("run", *flags, *command, unchecked=True, **options)
        assert self.process.stdout.readline() == "ready\n", self.process.stderr.read()
        self.api = api.find(cwd=host.project, env=host.env)
        self.checkpoint = self.api.checkpoint

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            self.end()

    def python(self, code):
        """Its names last until the session ends."""
        self.process.stdin.write(json.dumps(code) + "\n")
        self.process.stdin.flush()
        assert self.process.stdout.readline() == "done\n", self.process.stderr.read()

    def sh(self, script):
        self.python(f"subprocess.run({script!r}, shell=True, check=True, stdin=subprocess.DEVNULL, stdout=2)")

    def end(self):
        """Returns the closing summary."""
        summary = self.process.communicate("")[1]
        assert self.process.returncode == 0, summary
        return summary

    def kill(self):
        """All of our processes at once, as a power cut would."""
        family = [psutil.Process(self.process.pid)]
        family += family[0].children(recursive=True)
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    member.send_signal(number)
        self.process.communicate()
        eventually(lambda: self.api.state() == "interrupted")
