"""Starts the `sandbox` script in a fork of an interpreter that has already done its imports.

Imports are most of what a short command costs. The fork is the test's own child, with the streams, folder,
umask and environment that it asks for, so it is waited for and signalled like any other. What an interpreter
reads only as it starts cannot be given to a fork: then `can_start` says no, and a new one is used.
"""

import inspect
import json
import os
import resource
import socket
import subprocess
import sys
from pathlib import Path

from sandbox.core.linux.process import read_proc

_SERVER = Path(__file__).with_name("fork_server.py")
_READ_AT_START_UP = ("PYTHON", "LANG", "LC_", "LD_", "TZ", "OPENSSL", "MALLOC")
_OPTIONS = {"env", "cwd", "stdin", "stdout", "stderr", "text", "errors", "encoding", "bufsize"}
_LONGEST_ARGUMENTS = 1 << 15


class Preloaded:
    """One interpreter for `run` and one for the other commands, since each fork costs by its size."""

    def __init__(self):
        self._servers = {kind: _Server(kind) for kind in ("run", "other")}
        self._limits = _limits()

    def close(self):
        for server in self._servers.values():
            server.close()

    def can_start(self, argv, options):
        streams = [options.get(name) for name in ("stdin", "stdout", "stderr")]
        return (
            options.keys() <= _OPTIONS
            and all(stream in (subprocess.PIPE, subprocess.DEVNULL) for stream in streams)
            and not any(name.startswith(_READ_AT_START_UP) for name in options["env"])
            and len(ascii((argv, options))) < _LONGEST_ARGUMENTS
            and _limits() == self._limits
        )

    def fork(self, argv, env, cwd, streams):
        umask = int(read_proc("/proc/self/status").partition(b"Umask:")[2].split()[0], 8)
        request = json.dumps([argv, env, cwd, umask], default=os.fsdecode).encode()
        return self._servers["run" if argv[1:2] == ["run"] else "other"].ask(request, streams)


class Process(subprocess.Popen):
    """A fork of `preloaded` if that will do, and otherwise an ordinary process."""

    def __init__(self, preloaded, argv, **options):
        self.is_fork = bool(preloaded) and preloaded.can_start(argv, options)
        self._preloaded = preloaded
        super().__init__(argv, **options)

    def _execute_child(self, *arguments):
        if not self.is_fork:
            return super()._execute_child(*arguments)
        given = inspect.signature(super()._execute_child).bind(*arguments).arguments
        streams = [given[end] for end in ("p2cread", "c2pwrite", "errwrite")]
        self.pid = self._preloaded.fork(given["args"], given["env"], given["cwd"], streams)
        self._child_created = True
        ends = ("p2cread", "p2cwrite", "c2pread", "c2pwrite", "errread", "errwrite")
        return self._close_pipe_fds(*map(given.get, ends))


class _Server:
    def __init__(self, kind):
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            argv = [sys.executable, "-I", _SERVER, kind, str(theirs.fileno())]
            pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
            self._process = subprocess.Popen(argv, env={}, cwd="/", pass_fds=[theirs.fileno()], **pipes)

    def close(self):
        self._socket.close()
        self._process.communicate()

    def ask(self, request, streams):
        """Each request brings a pipe for its answer, so an interrupted one leaves none for the next."""
        reading, writing = os.pipe()
        with open(reading, "rb", buffering=0) as answer:
            try:
                socket.send_fds(self._socket, [request], [*streams, writing])
            except ConnectionError:
                pass
            finally:
                os.close(writing)
            pid = answer.read(16)
        assert pid, f"the preloaded interpreter died: {self._process.communicate()[1].decode()}"
        return int(pid)


def _limits():
    return [
        resource.getrlimit(number) for name, number in vars(resource).items() if name.startswith("RLIMIT_")
    ]
