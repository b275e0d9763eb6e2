"""Runs the `sandbox` script in a fork of an interpreter that has already imported typer.

Importing typer, and the pydantic that it needs, is most of what a command such as `undo` costs. Nothing of
ours is loaded in advance: each fork imports it afresh, and exits as any interpreter does.
"""

import gc
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import threading

LONGEST_REQUEST = 1 << 16


class Preloaded:
    def __init__(self):
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._busy = threading.Lock()
        with theirs:
            argv = [sys.executable, "-I", __file__, str(theirs.fileno())]
            pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
            self._server = subprocess.Popen(argv, env={}, cwd="/", pass_fds=[theirs.fileno()], **pipes)

    def close(self):
        self._socket.close()
        self._server.communicate()

    def run(self, argv, env, cwd, timeout):
        """As `subprocess.run`, with no input and with text output. None if only a new interpreter will do."""
        request = json.dumps([argv, env, str(cwd), timeout]).encode()
        read_at_start_up = any(name.startswith(("PYTHON", "LANG", "LC_", "LD_", "TZ")) for name in env)
        if read_at_start_up or len(request) > LONGEST_REQUEST or not self._busy.acquire(blocking=False):
            return None
        with open(os.devnull) as nothing, _text_file() as stdout, _text_file() as stderr:
            socket.send_fds(self._socket, [request], [file.fileno() for file in (nothing, stdout, stderr)])
            status = int(self._socket.recv(16))
            self._busy.release()  # not after an interruption, which leaves an answer on its way
            if status == -signal.SIGALRM:
                raise subprocess.TimeoutExpired(argv, timeout)
            stdout.seek(0), stderr.seek(0)
            return subprocess.CompletedProcess(argv, status, stdout.read(), stderr.read())


def _text_file():
    return tempfile.TemporaryFile("w+", errors="surrogateescape")


def _preload():
    import typer

    def command(word: str, words: list[str] | None = None, switch: bool = False, number: int = 0):
        pass

    app = typer.Typer()
    app.command()(command)
    app(["word"], standalone_mode=False)
    gc.freeze()


def _await_fork(connection):
    """Returns in each fork, with its request."""
    while True:
        request, streams, _, _ = socket.recv_fds(connection, LONGEST_REQUEST, 3)
        if not request:
            sys.exit()
        if not (pid := os.fork()):
            for number, stream in enumerate(streams):
                os.dup2(stream, number)
        for stream in streams:
            os.close(stream)
        if not pid:
            return json.loads(request)
        connection.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def _serve():
    _preload()
    with socket.socket(fileno=int(sys.argv[1])) as connection:
        sys.argv, env, cwd, timeout = _await_fork(connection)
    os.environ.update(env)
    os.chdir(cwd)
    signal.setitimer(signal.ITIMER_REAL, timeout)
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    _serve()
