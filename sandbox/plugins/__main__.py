"""One plugin's process: follows a session's store, and answers over its control socket."""

import contextlib
import gc
import json
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from importlib.metadata import entry_points
from typing import get_args

from sandbox.core.errors import SandboxError
from sandbox.core.ipc import control_messages as messages
from sandbox.core.ipc import protocol
from sandbox.core.ipc.events import About
from sandbox.core.ipc.requests import checked_kinds
from sandbox.plugins import Answer, Plugin, Request
from sandbox.plugins.store_reader import StoreReader
from sandbox.record.sessions import SessionFolder
from sandbox.record.store import Store
from sandbox.session import plugin_host

POLL_SECONDS = 0.25
EVENTS_PER_PROGRESS = 500
MOST_TRACEBACKS = 10


class PluginRunner:
    def __init__(self, name: str, folder: SessionFolder) -> None:
        self.name = name
        self.folder = folder
        self.failures = 0
        self.last_failure = ""
        self.record_closed = threading.Event()
        # What the plugin prints goes to its log, and what it starts gets neither of our pipes.
        self._from_host, self._to_host = os.dup(0), os.dup(1)
        os.set_blocking(self._to_host, False)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)

    def run(self) -> None:
        threading.Thread(target=self._await_end, daemon=True).start()
        with self._counting_failures():
            plugin_type = entry_points(group=plugin_host.GROUP)[self.name].load()
            if not (isinstance(plugin_type, type) and issubclass(plugin_type, Plugin)):
                raise TypeError(f"{plugin_type!r} is not a subclass of sandbox.plugins.Plugin")
            answers = plugin_type.on_request is not Plugin.on_request
            if not answers:
                self._tell_host(plugin_host.NEVER_ANSWERS)
            plugin = plugin_type(self.folder.info())
            if answers:
                with self._counting_failures():
                    kinds = checked_kinds(plugin.request_kinds)
                    threading.Thread(target=self._answer_requests, args=[plugin, kinds], daemon=True).start()
            if isinstance(plugin, StoreReader) and plugin.reads_the_store():
                self._let_read(plugin)
            else:
                self._pass_events(plugin)
            plugin.close()

    def _await_end(self) -> None:
        os.read(self._from_host, 1)
        self.record_closed.set()
        # If the supervisor was killed, nobody else would end a plugin that hangs.
        signal.setitimer(signal.ITIMER_REAL, plugin_host.LONGEST_FAREWELL_SECONDS + 1)

    def _let_read(self, plugin: StoreReader) -> None:
        if notes := plugin.read(
            self.folder, self.record_closed, lambda: self._tell_host(plugin_host.PROGRESS)
        ):
            print("; ".join(notes), file=sys.stderr, flush=True)
            self._tell_host(plugin_host.HAS_NOTE)

    def _pass_events(self, plugin: Plugin) -> None:
        seq, finished = 0, False
        with Store(self.folder) as store:
            while not finished:
                finished = self.record_closed.wait(POLL_SECONDS)
                for seq, line in store.lines(seq):  # noqa: B020
                    with self._counting_failures():
                        plugin.on_event(json.loads(line))
                    if seq % EVENTS_PER_PROGRESS == 0:
                        self._tell_host(plugin_host.PROGRESS)

    def _answer_requests(self, plugin: Plugin, kinds: tuple[About, ...]) -> None:
        with contextlib.suppress(protocol.Disconnected), protocol.connect(self.folder) as watching:
            watching.send(messages.Watch(kinds))
            while True:
                if isinstance(message := watching.receive(), messages.RequestWaits):
                    with self._counting_failures():
                        request = message.request
                        self._answer(request, plugin.on_request(request))

    def _answer(self, request: Request, answer: Answer | None) -> None:
        if answer is None:
            return
        if answer not in get_args(Answer):
            raise ValueError(f"on_request returned {answer!r}, not None or one of {get_args(Answer)}")
        # An error here means that it is too late: somebody else has answered, or the time is up.
        with contextlib.suppress(SandboxError), protocol.connect(self.folder) as connection:
            connection.call(messages.AnswerRequest(request.number, answer, f"plugin {self.name}"))

    def _tell_host(self, byte: bytes) -> None:
        with contextlib.suppress(BlockingIOError, BrokenPipeError):
            os.write(self._to_host, byte)

    @contextlib.contextmanager
    def _counting_failures(self) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            self.failures += 1
            self.last_failure = " ".join(f"{type(error).__name__}: {error}".split())
            if self.failures <= MOST_TRACEBACKS:
                traceback.print_exc()


def main(name: str, folder: str) -> None:
    gc.set_threshold(100_000)  # the end of a short run waits for the plugin's imports
    runner = PluginRunner(name, SessionFolder(folder))
    runner.run()
    sys.stdout.flush()
    if runner.failures:
        others = f" (the last of {runner.failures:,} errors)" if runner.failures > 1 else ""
        print(runner.last_failure + others, file=sys.stderr, flush=True)
    # Not sys.exit, which would wait for whatever threads the plugin has left.
    os._exit(bool(runner.failures))


if __name__ == "__main__":
    main(*sys.argv[1:])
