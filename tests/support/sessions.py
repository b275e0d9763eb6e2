"""Looking at sessions from outside, without the cost of starting the `sandbox` command each time."""

import contextlib
import os
import subprocess

import psutil

from sandbox import api
from tests.support.host import eventually


def latest(host):
    def found():
        with contextlib.suppress(api.SandboxError):
            return api.find(cwd=host.project, env=host.env)

    return eventually(found)


def start(host, script, stdin=subprocess.PIPE, ask=True, ask_rules=(), **options):
    """`sh -c SCRIPT` through the API, on pipes."""
    pipes = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = ["sh", "-c", script]
    return api.start(
        command, api.Options(ask=ask_rules, **options), cwd=host.project, env=host.env, ask=ask, **pipes
    )


def status_of(session, line):
    """Has the shell of `start(host, "sh")` run one line, and returns its status."""
    session.stdin.write(f"{{ {line}; }} >/dev/null; echo $?\n".encode())
    session.stdin.flush()
    return int(session.stdout.readline())


def output_of(session, line):
    """Like `status_of`, but returns all that the line prints."""
    session.stdin.write(f"{{ {line}; }} 2>&1; echo '<end>'\n".encode())
    session.stdin.flush()
    output = b""
    while not output.endswith(b"<end>\n"):
        more = session.stdout.readline()
        assert more, f"the shell has ended: {output}"
        output += more
    return output.decode().removesuffix("<end>\n")


def events(session, **wanted):
    return [event for event in session.events() if wanted.items() <= event.items()]


def survivors(host):
    """The live processes that work in this scratch folder, as the tree and all our own do."""
    found = []
    for process in psutil.process_iter():
        # OSError: another test's process may work in a folder whose path is too long to read.
        with contextlib.suppress(psutil.Error, OSError):
            if process.pid != os.getpid() and f"{process.cwd()}/".startswith(f"{host.root}/"):
                found.append(process)
    return found
