"""Run sessions, follow their events, answer their requests and read their reports. See docs/api.md.

Every call blocks and may be made from any thread. Those that wait for long have a twin for asyncio.
"""

import contextlib
import functools
import os
import signal
import subprocess
import threading
import time
import warnings
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from typing import IO, TYPE_CHECKING, Any, NamedTuple, Self

from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.ipc import control_messages as messages
from sandbox.core.ipc.control_messages import Ending
from sandbox.core.ipc.events import Reply
from sandbox.core.ipc.protocol import ControlConnection, Disconnected, connect
from sandbox.core.ipc.requests import (
    EVERY_KIND,
    FIRST_KINDS,
    KINDS_OF_RULES,
    REASONS,
    REFUSALS,
    Request,
    Scope,
    checked_kinds,
)
from sandbox.core.linux import locks
from sandbox.core.linux.polling import is_readable
from sandbox.core.policy.options import Options, checked_options
from sandbox.record import sessions
from sandbox.record.rows import Record
from sandbox.record.sessions import Info, SessionFolder, SessionState
from sandbox.record.store import Store, parse_lines
from sandbox.session.following import recorded_ending
from sandbox.session.spawn import Spawned, Stream, spawn
from sandbox.session.steering import steer

if TYPE_CHECKING:
    from datetime import datetime

    from sandbox.changes.path_history import SavedVersions
    from sandbox.session.prepare import Prepared

__all__ = [
    "EVERY_KIND", "Ending", "Options", "Reply", "Request", "Result", "SandboxError", "Scope", "Session",
    "explain", "export", "find", "read_version", "run", "run_async", "search", "start", "verdicts",
    "versions",
]  # fmt: skip

Path = str | os.PathLike[str]
Handler = Callable[[Request], Reply]
_RuleTexts = Sequence[str]

_DEFAULTS = Options()
_POLL_SECONDS = 0.05
_LONGEST_LABEL = 500

# A session lasts as long as the program that started it, not as long as a reference to it.
_started: set["Session"] = set()


class Session:
    def __init__(
        self, folder: SessionFolder, spawned: Spawned | None = None, kinds: Sequence[str] = FIRST_KINDS
    ) -> None:
        """Use `start` or `find`."""
        self.folder = folder
        self._kinds = checked_kinds(kinds)  # of the requests that it lists and answers
        self.id = folder.id
        self.notes: list[str] = spawned.notes if spawned else []
        self.stdin: IO[bytes] | None = spawned.pipes.stdin if spawned else None
        self.stdout: IO[bytes] | None = spawned.pipes.stdout if spawned else None
        self.stderr: IO[bytes] | None = spawned.pipes.stderr if spawned else None
        self._spawned = spawned
        self._ending: Ending | None = None
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def info(self) -> Info:
        return self.folder.info()

    def state(self) -> SessionState:
        return self.folder.state()

    def poll(self) -> Ending | None:
        """How it ended, or None while it runs."""
        with self._lock:
            if self._ending is None and not locks.is_held(self.folder.lock):
                _started.discard(self)
                self._ending = (self._hear_ending() or recorded_ending(self.folder)).ending
            return self._ending

    def wait(self, timeout: float | None = None) -> Ending:
        """Raises TimeoutError if it still runs after `timeout` seconds."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while (ending := self.poll()) is None:
            if time.monotonic() >= deadline:
                raise TimeoutError(f"session {self.id} is still running")
            time.sleep(_POLL_SECONDS)
        return ending

    def stop(self) -> Ending:
        """SIGTERM, then SIGKILL after the grace period. Returns once it has ended."""
        while True:
            with contextlib.suppress(Disconnected), connect(self.folder) as connection:
                connection.send(messages.Stop())
                while True:
                    connection.read()  # until the supervisor has gone too
            with contextlib.suppress(TimeoutError):  # one that is still starting has no socket yet
                return self.wait(_POLL_SECONDS)

    def send_signal(self, number: int) -> None:
        if number not in list(signal.Signals):
            raise SandboxError(f"{number!r} is not a signal that can be sent; use one of signal.Signals")
        with connect(self.folder) as connection:
            connection.send(messages.SendSignal(int(number)))

    def events(self, after: int = 0, follow: bool = False) -> Iterator[Record]:
        """The events with a `seq` above `after`. With `follow`, goes on until the session is over."""
        with Store(self.folder) as store:
            yield from store.events(after, follow)

    def report(self) -> dict[str, Any]:
        from sandbox.changes.reporting import read_session

        with contextlib.closing(read_session(self.folder)) as reading:
            return reading.report()

    def verify(self) -> dict[str, Any]:
        """What `verify --json` prints."""
        from sandbox.report.kept_digest import verify

        return verify(self.folder).as_json(self.folder)

    def checkpoints(self) -> list[dict[str, Any]]:
        """What `checkpoints --json` prints."""
        from sandbox.changes.diff import listing
        from sandbox.changes.timeline.timeline import Timeline

        return [listing.as_json(*row) for row in listing.list_checkpoints(Timeline(self.folder))]

    def checkpoint(self, label: str = "") -> int:
        """Marks this moment, and returns its number."""
        if not isinstance(label, str) or label.isdecimal() or len(label) > _LONGEST_LABEL:
            raise SandboxError(
                f"a label is a text of at most {_LONGEST_LABEL} characters that is not a number"
            )
        with connect(self.folder) as connection:
            replies = connection.call(messages.SealTimeline(label))
        return next(each.number for each in replies if isinstance(each, messages.CheckpointMarked))

    def rewind(self, to: int | str, paths: Sequence[Path] = (), force: bool = False) -> dict[str, str]:
        """As `undo --to --yes`. Returns each path that was left as it is, with the reason."""
        from sandbox.changes.restore.rewind import rewind
        from sandbox.changes.timeline.timeline import Timeline

        chosen = self._before_restore(paths)
        plan, failed = rewind(self.folder, Timeline(self.folder).find(str(to)).number, chosen, force)
        return {refusal.path: refusal.reason for refusal in (*plan.refusals, *failed)}

    def undo_since(self, paths: Sequence[Path] = (), force: bool = False) -> dict[str, str]:
        """As `undo --since --yes`: this session and the project's later ones. Returns what `rewind` does."""
        from sandbox.changes.restore.rewind import undo_since

        plan, failed = undo_since(self.folder, self._before_restore(paths), force)
        return {refusal.path: refusal.reason for refusal in (*plan.refusals, *failed)}

    def undo_only(self, checkpoint: int | str, paths: Sequence[Path] = ()) -> dict[str, str]:
        """As `undo --only --yes`. Returns what `rewind` does."""
        from sandbox.changes.restore.rewind import undo_only
        from sandbox.changes.timeline.timeline import Timeline

        number = Timeline(self.folder).find(str(checkpoint)).number
        return {r.path: r.reason for r in undo_only(self.folder, number, self._before_restore(paths))}

    def held(self) -> list[dict[str, Any]]:
        """The changes that wait for a yes, each with `path`, `action`, `rule` and `patch`."""
        from sandbox.changes.diff.review import SessionReview
        from sandbox.changes.restore.held import HeldOffer

        with SessionReview(self.folder) as review:
            return [
                {"path": each.path, "action": each.change.action, "rule": each.change.rule}
                | {"patch": os.fsdecode(b"".join(each.patch()))}
                for each in HeldOffer(review).choose(())
            ]

    def apply_held(self, paths: Sequence[Path] = (), force: bool = False) -> dict[str, str]:
        """As `apply --protected --skip-conflicts --yes`. Returns what `rewind` does."""
        from sandbox.changes.diff.review import SessionReview
        from sandbox.changes.restore.held import HeldOffer

        named = self._before_restore(paths)
        with SessionReview(self.folder) as review:
            review.claim()
            offer = HeldOffer(review)
            plan = offer.plan(chosen := offer.choose(named), force)
            return {left.path: left.reason for left in (*plan.refusals, *offer.carry_out(chosen, plan))}

    def discard_held(self) -> None:
        from sandbox.changes.diff.review import SessionReview
        from sandbox.changes.restore.held import discard_held

        with SessionReview(self.folder) as review:
            review.claim()
            discard_held(self.folder)

    def _before_restore(self, paths: Sequence[Path]) -> list[str]:
        """Settles an interrupted one, and makes the paths absolute."""
        from sandbox.session.interrupted import settle_restores

        if isinstance(paths, str):
            raise SandboxError("paths is a list, not one string")
        project = self.info().project
        settle_restores(Folders.at(self.folder.state_folder), project)
        return [os.path.join(project, path) if os.fspath(path) else "" for path in paths]

    def pending(self) -> list[Request]:
        try:
            return self._call(messages.ListPending(self._kinds))
        except Disconnected:
            return []

    def requests(self) -> Iterator[Request]:
        """Each request as it is made, those that wait already first, until the session is over."""
        with contextlib.suppress(Disconnected), connect(self.folder) as connection:
            connection.send(messages.Watch(self._kinds))
            while not isinstance(message := connection.receive(), messages.SessionEnded):
                if isinstance(message, messages.RequestWaits):
                    yield message.request

    def approve(self, number: int | None = None, scope: Scope = "once") -> Request:
        """`number` may be left out while just one request waits."""
        return self.answer(number, scope)

    def reject(self, number: int | None = None, scope: Scope = "once") -> Request:
        """With `session` or `always`, later requests of its kind and rule are refused without being shown."""
        if scope not in REFUSALS:
            raise SandboxError(f"{scope!r} is not a scope; use one of {', '.join(REFUSALS)}")
        return self._call(messages.AnswerRequest(number, "no", "control socket", self._kinds, scope))[0]

    def answer(self, number: int | None, reply: Reply, by: str = "control socket") -> Request:
        """`by` goes into the record."""
        if reply not in REASONS:
            raise SandboxError(f"{reply!r} is not an answer; use one of {', '.join(REASONS)}")
        return self._call(messages.AnswerRequest(number, reply, str(by), self._kinds))[0]

    def grant(
        self,
        *,
        hosts: _RuleTexts = (),
        commands: _RuleTexts = (),
        remotes: _RuleTexts = (),
        pushes: _RuleTexts = (),
        requests: _RuleTexts = (),
        read: Sequence[Path] = (),
        write: Sequence[Path] = (),
        publish: Sequence[int | str] = (),
        host_ports: Sequence[int] = (),
    ) -> list[str]:
        """All of it, or none. Returns lines for a person."""
        given = (hosts, commands, remotes, pushes, requests, read, write, publish, host_ports)
        return steer(self.folder, "grant", dict(zip(KINDS_OF_RULES, given, strict=True)))

    def revoke(
        self,
        *,
        hosts: _RuleTexts = (),
        commands: _RuleTexts = (),
        remotes: _RuleTexts = (),
        pushes: _RuleTexts = (),
        requests: _RuleTexts = (),
        read: Sequence[Path] = (),
        write: Sequence[Path] = (),
        publish: Sequence[int | str] = (),
        host_ports: Sequence[int] = (),
    ) -> list[str]:
        """Returns lines for a person, such as who is still in a revoked folder."""
        given = (hosts, commands, remotes, pushes, requests, read, write, publish, host_ports)
        return steer(self.folder, "revoke", dict(zip(KINDS_OF_RULES, given, strict=True)))

    def published(self) -> list[tuple[int, int]]:
        """Each port on the host, and the one inside to which it leads."""
        with connect(self.folder) as connection:
            (described,) = connection.call(messages.Describe())
        assert isinstance(described, messages.Description)
        return list(described.published)

    async def wait_async(self) -> Ending:
        import asyncio

        while (ending := self.poll()) is None:
            await asyncio.sleep(_POLL_SECONDS)
        return ending

    async def events_async(self, after: int = 0) -> AsyncIterator[Record]:
        """Follows the events until the session is over."""
        import asyncio

        while True:
            running = self.state() == "running"
            for record in self.events(after):
                after = record["seq"]
                yield record
                await asyncio.sleep(0)
            if not running:
                return
            await asyncio.sleep(_POLL_SECONDS)

    async def requests_async(self) -> AsyncIterator[Request]:
        import asyncio

        with contextlib.suppress(Disconnected), connect(self.folder) as connection:
            connection.send(messages.Watch(self._kinds))
            while True:
                while not _has_message(connection):
                    await asyncio.sleep(_POLL_SECONDS)
                if isinstance(message := connection.receive(), messages.RequestWaits):
                    yield message.request

    def _call(self, message: messages.ControlMessage) -> list[Request]:
        """The requests that the reply speaks of."""
        with connect(self.folder) as connection:
            replies = connection.call(message)
        return [
            each.request
            for each in replies
            if isinstance(each, messages.RequestWaits | messages.RequestAnswered)
        ]

    def _hear_ending(self) -> messages.SessionEnded | None:
        if self._spawned:
            for relay in self._spawned.relays:
                relay.join()
            with contextlib.suppress(Disconnected), self._spawned.connection as connection:
                if isinstance(message := connection.receive(), messages.SessionEnded):
                    return message
        return None


class Result(NamedTuple):
    session: Session
    ending: Ending
    stdout: bytes
    stderr: bytes

    @property
    def status(self) -> int:
        return self.ending.status


def start(
    command: Sequence[str],
    options: Options = _DEFAULTS,
    *,
    cwd: Path = ".",
    env: Mapping[str, str] | None = None,
    stdin: Stream = subprocess.DEVNULL,
    stdout: Stream = None,
    stderr: Stream = None,
    ask: bool = False,
    kinds: Sequence[str] = FIRST_KINDS,
) -> Session:
    """Returns once the command runs. With `ask`, a request of those `kinds` waits; any other is refused."""
    if isinstance(options, Options) and options.acp is True:
        raise SandboxError("Options.acp is only for the command line; start `sandbox run --acp` on pipes")
    for earlier in list(_started):
        with contextlib.suppress(SandboxError):  # its folder may have been collected since
            earlier.poll()
    heard = checked_kinds(kinds)
    spawned = spawn(
        command, options, _absolute(cwd), _environ(env), (stdin, stdout, stderr), heard if ask else ()
    )
    session = Session(spawned.folder, spawned, kinds)
    _started.add(session)
    return session


_start_on_pipes = functools.partial(
    start, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE
)


def find(
    wanted: str | None = None,
    *,
    cwd: Path = ".",
    env: Mapping[str, str] | None = None,
    prefer_running: bool = False,
    kinds: Sequence[str] = FIRST_KINDS,
) -> Session:
    """By id, unique prefix or name. With none given, the latest in the project that holds `cwd`."""
    folders = Folders.of(_environ(env))
    return Session(sessions.choose(folders, wanted, os.fspath(cwd or "."), prefer_running), kinds=kinds)


def explain(
    command: Sequence[str] = (),
    options: Options = _DEFAULTS,
    *,
    cwd: Path = ".",
    env: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """What `explain --json` prints."""
    from sandbox.session.explanation import describe, plan_to_explain

    prepared = _survey(command, options, cwd, env)
    return describe(prepared, plan_to_explain(prepared))


def verdicts(
    command: Sequence[str] = (),
    options: Options = _DEFAULTS,
    *,
    paths: Sequence[Path] = (),
    hosts: Sequence[str] = (),
    commands: Sequence[str] = (),
    cwd: Path = ".",
    env: Mapping[str, str] | None = None,
) -> list[dict[str, Any]]:
    """What `explain --json` prints with --path, --host and --command."""
    from sandbox.session.explanation import plan_to_explain
    from sandbox.session.verdicts import verdicts_on

    prepared = _survey(command, options, cwd, env)
    asked = _texts("paths", paths), _texts("hosts", hosts), _texts("commands", commands)
    return [each.as_json() for each in verdicts_on(prepared, plan_to_explain(prepared), *asked)]


def _survey(command: Sequence[str], options: Options, cwd: Path, env: Mapping[str, str] | None) -> "Prepared":
    from sandbox.session.prepare import survey

    if not os.path.isdir(cwd or "."):
        raise SandboxError(f"{cwd} is not a folder")
    environ = dict(_environ(env))
    return survey(_texts("command", command), checked_options(options), _absolute(cwd), environ)


def _environ(env: Mapping[str, str] | None) -> Mapping[str, str]:
    return os.environ if env is None else env


def _absolute(cwd: Path) -> str:
    return os.path.abspath(cwd or ".")


def _texts(name: str, given: object) -> list[str]:
    if not isinstance(given, list | tuple) or not all(isinstance(each, str | os.PathLike) for each in given):
        raise SandboxError(f"{name} is a list of strings")
    if any("\0" in os.fsdecode(each) for each in given):
        raise SandboxError(f"{name}: a value cannot hold a NUL byte")
    return list(map(os.fsdecode, given))


def search(
    session: str | None = None,
    *,
    paths: Sequence[Path] = (),
    hosts: Sequence[str] = (),
    programs: Sequence[str] = (),
    since: "str | datetime | None" = None,
    kinds: Sequence[str] = (),
    blocked: bool = False,
    follow: bool = False,
    cwd: Path = ".",
    env: Mapping[str, str] | None = None,
) -> Iterator[Record]:
    """What `log --all --json` prints, or one session's part. A damaged session gives a RuntimeWarning."""
    from sandbox.search.filters import EventFilter
    from sandbox.search.history_search import HistorySearch

    folders, here = Folders.of(_environ(env)), _absolute(cwd)
    wanted = EventFilter.parse(paths, hosts, programs, since, kinds, blocked, here, folders.home)
    only = None if session is None else sessions.choose(folders, session, here, False)
    found = HistorySearch(
        folders, wanted, lambda text: warnings.warn(text, RuntimeWarning, stacklevel=2), only
    )
    return (
        event | {"session": each.session}
        for each in filter(None, found.matches(follow))
        for event in parse_lines(each.lines)
    )


def export(
    session: str | None = None,
    *,
    again: bool = False,
    redirect: bool = False,
    cwd: Path = ".",
    env: Mapping[str, str] | None = None,
) -> list[dict[str, Any]]:
    """As `export --json`. The OTEL_* variables in `env` name the collector."""
    from sandbox.export.settings import require_extra

    require_extra("export")
    from sandbox.export.on_demand import export_sessions

    folders = Folders.of(environ := _environ(env))
    named = None if session is None else find(session, cwd=cwd, env=env).folder
    return [dict(result) for result in export_sessions(folders, named, environ, again, redirect)]


def versions(path: Path, *, cwd: Path = ".", env: Mapping[str, str] | None = None) -> list[dict[str, Any]]:
    """What `versions --json` prints. A session that cannot be read gives a RuntimeWarning."""
    return [version._asdict() for version in _history_of(path, cwd, env).versions]


def read_version(path: Path, number: int, *, cwd: Path = ".", env: Mapping[str, str] | None = None) -> bytes:
    if type(number) is not int:
        raise SandboxError(f"a version's number is an integer, not {number!r}")
    with _history_of(path, cwd, env).open(number) as content:
        return content.read()


def _history_of(path: Path, cwd: Path, env: Mapping[str, str] | None) -> "SavedVersions":
    from sandbox.changes.path_history import SavedVersions

    history = SavedVersions(Folders.of(_environ(env)), _absolute(cwd), os.fspath(path))
    for problem in history.problems:
        warnings.warn(problem, RuntimeWarning, stacklevel=3)
    return history


def run(
    command: Sequence[str],
    options: Options = _DEFAULTS,
    *,
    cwd: Path = ".",
    env: Mapping[str, str] | None = None,
    input: bytes = b"",
    on_request: Handler | None = None,
    kinds: Sequence[str] = FIRST_KINDS,
) -> Result:
    """Runs it to its end, and collects its output. `on_request` is called in this thread."""
    session = _start_on_pipes(command, options, cwd=cwd, env=env, ask=bool(on_request), kinds=kinds)
    return _complete(session, input, on_request)


async def run_async(
    command: Sequence[str],
    options: Options = _DEFAULTS,
    *,
    cwd: Path = ".",
    env: Mapping[str, str] | None = None,
    input: bytes = b"",
    on_request: Handler | None = None,
    kinds: Sequence[str] = FIRST_KINDS,
) -> Result:
    """Cancelling it stops the session. `on_request` is called in another thread."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    # Threads of its own: long sessions would fill the loop's default pool.
    threads, loop = ThreadPoolExecutor(2), asyncio.get_running_loop()
    starting = loop.run_in_executor(
        threads,
        lambda: _start_on_pipes(command, options, cwd=cwd, env=env, ask=bool(on_request), kinds=kinds),
    )
    try:
        session = await asyncio.shield(starting)
        return await loop.run_in_executor(threads, _complete, session, input, on_request)
    except asyncio.CancelledError:
        with contextlib.suppress(SandboxError):
            await loop.run_in_executor(threads, (await starting).stop)
        raise
    finally:
        threads.shutdown(wait=False)


def _complete(session: Session, input: bytes, on_request: Handler | None) -> Result:
    from concurrent.futures import ThreadPoolExecutor

    assert session._spawned
    with ThreadPoolExecutor(1) as thread, session:
        output = thread.submit(session._spawned.pipes.communicate, input)
        if on_request:
            for request in session.requests():
                reply = on_request(request)
                try:
                    session.answer(request.number, reply)
                except SandboxError:
                    if any(other.number == request.number for other in session.pending()):
                        raise
        stdout, stderr = output.result()
        return Result(session, session.wait(), stdout or b"", stderr or b"")


def _has_message(connection: ControlConnection) -> bool:
    if not connection.arrived and is_readable(connection):
        connection.read()
    return bool(connection.arrived)
