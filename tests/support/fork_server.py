"""The interpreter behind `tests.support.preloaded`: imports, and then forks for each request."""

import atexit
import ctypes
import gc
import importlib.util
import json
import os
import socket
import struct
import sys
import threading

# Nothing that a worker loads once it is confined, such as psutil or h11: there, the import itself could fail.
_MODULES = {
    "run": """
        cli.main cli.run_options cli.streams session.launch session.following session.prepare
        session.supervise session.history session.workers session.recording core.supervisor.supervisor
        core.guards.observer core.gateway.worker core.gateway.relay.link core.policy.schema
        changes.stage.stages agents.adapt agents.home terminal.console
    """,
    "other": """
        cli.main cli.app cli.streams cli.diff_view cli.edit_view cli.undo_flow cli.apply_flow api
        changes.reporting report.text report.reading session.explanation session.prepare core.policy.schema
    """,
}
_CLONE3, _CLONE_PARENT = 435, 0x8000


def _fork_sibling():
    """As os.fork, but the new process is a child of our parent."""
    python, arguments = ctypes.PyDLL(None), struct.pack("Q56x", _CLONE_PARENT)
    python.PyOS_BeforeFork()
    pid = python.syscall(ctypes.c_long(_CLONE3), arguments, ctypes.c_size_t(len(arguments)))
    (python.PyOS_AfterFork_Parent if pid else python.PyOS_AfterFork_Child)()
    assert pid >= 0, "clone3 failed"
    return pid


def _await_fork(connection):
    """Returns in each fork, with its request."""
    while True:
        request, descriptors, _, _ = socket.recv_fds(connection, 1 << 17, 4)
        if not request:
            os._exit(0)
        *streams, answer = descriptors
        if pid := _fork_sibling():
            os.write(answer, b"%d" % pid)
        else:
            for number, stream in enumerate(streams):
                os.dup2(stream, number)
        for fd in descriptors:
            os.close(fd)
        if not pid:
            return json.loads(request)


def _serve(kind, fd):
    gc.disable()
    for name in _MODULES[kind].split():
        if importlib.util.find_spec(f"sandbox.{name}"):  # one that has moved only costs time
            importlib.import_module(f"sandbox.{name}")
    gc.freeze()
    gc.enable()
    with socket.socket(fileno=int(fd)) as connection:
        sys.argv, env, cwd, umask = _await_fork(connection)
    os.environ.update(env)
    os.chdir(cwd)
    os.umask(umask)
    try:
        sys.modules["sandbox.cli.main"].main()
    except SystemExit as leaving:
        if not isinstance(leaving.code, int) or threading.active_count() > 1:
            raise
        # Taking the interpreter apart would copy every page that it shares with the server.
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(leaving.code)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
