"""What a client and the supervisor say to each other on the control socket."""

from typing import Any, NamedTuple

from msgspec import Struct, structs

from sandbox.core.ipc.events import About, Grantable, Reply
from sandbox.core.ipc.requests import FIRST_KINDS, Request, Scope

VERSION = 1


class ControlMessage(Struct, kw_only=True):
    version: int = VERSION


class StartSession(ControlMessage, tag="launch"):
    """From the API to a new supervisor, before anything else."""

    command: list[str]
    options: dict[str, Any]
    cwd: str
    environ: dict[str, str]
    ask: tuple[About, ...]  # the kinds of request that wait for an answer


class Release(ControlMessage, tag="release"):
    """Starts the command."""


class SendSignal(ControlMessage, tag="signal"):
    number: int


class Stop(ControlMessage, tag="stop"):
    pass


class Watch(ControlMessage, tag="watch"):
    """Asks for every notice, and every request of these kinds, from now on."""

    kinds: tuple[About, ...] = FIRST_KINDS


class ListPending(ControlMessage, tag="pending"):
    kinds: tuple[About, ...] = FIRST_KINDS


class AnswerRequest(ControlMessage, tag="answer"):
    number: int | None
    answer: Reply
    by: str
    kinds: tuple[About, ...] = FIRST_KINDS  # among which it is, if it has no number
    refuses: Scope = "once"  # how long a no lasts


class Grant(ControlMessage, tag="grant"):
    hosts: list[str]
    commands: list[str]
    others: tuple[tuple[Grantable, str], ...] = ()

    @property
    def rules(self) -> list[tuple[Grantable, str]]:
        hosts: list[tuple[Grantable, str]] = [("host", text) for text in self.hosts]
        return [*hosts, *(("command", text) for text in self.commands), *self.others]


class Revoke(Grant, tag="revoke"):
    pass


class RunInside(ControlMessage, tag="exec"):
    """With a descriptor for each other stream. From then on, the connection is about that command."""

    command: list[str]
    terminal_streams: tuple[int, ...] = ()
    size: tuple[int, int, int, int] = (24, 80, 0, 0)


class Describe(ControlMessage, tag="describe"):
    pass


class TellAgent(ControlMessage, tag="tell"):
    """For the model, once, at its next prompt or tool call. Dropped where the agent has no hook for that.

    Quote file names in `text`, and put the main point first: a long text loses its last lines.
    """

    text: str


class SealTimeline(ControlMessage, tag="seal"):
    """Done once the journal holds all that has happened. With a label, it marks a checkpoint too."""

    label: str | None = None


class Pause(ControlMessage, tag="pause"):
    """Done once no process of the sandbox runs. It lasts until `EndPause`, or until the connection ends."""


class EndPause(ControlMessage, tag="resume"):
    pass


class Attach(ControlMessage, tag="attach"):
    read_only: bool


class Input(ControlMessage, tag="input"):
    data: bytes


class Resize(ControlMessage, tag="resize"):
    rows: int
    columns: int
    width: int = 0  # in pixels
    height: int = 0


class Redraw(ControlMessage, tag="redraw"):
    pass


class Keyboard(ControlMessage, tag="keyboard"):
    """The client has made its terminal raw or, with no `fd`, has given it back."""

    fd: int | None
    settings: tuple[int, ...] = ()


FromTerminal = Attach | Input | Resize | Redraw | Keyboard
FromClient = (
    Release
    | SendSignal
    | Stop
    | Watch
    | ListPending
    | AnswerRequest
    | Grant
    | Revoke
    | RunInside
    | Describe
    | TellAgent
    | SealTimeline
    | Pause
    | EndPause
    | FromTerminal
)


class SessionReady(ControlMessage, tag="ready"):
    session: str  # its folder
    notes: list[str]
    detach_key: str
    ask_timeout: float
    rewind_key: str = "none"
    warnings: tuple[str, ...] = ()  # those of the notes that --quiet keeps


class Started(ControlMessage, tag="started"):
    pass


class Done(ControlMessage, tag="done"):
    """Ends the replies to one message."""


class CheckpointMarked(ControlMessage, tag="checkpoint"):
    number: int


class ErrorReply(ControlMessage, tag="error"):
    message: str
    status: int


class _AboutRequest(ControlMessage):
    number: int
    kind: About
    subject: str
    rule: str
    source: str
    grant: str
    program: str | None
    pid: int | None
    waiting: int
    folder: str | None = None
    executable: str | None = None
    content: tuple[str, ...] = ()

    @property
    def request(self) -> Request:
        return Request.of(structs.asdict(self))


class RequestWaits(_AboutRequest, tag="request"):
    pass


class RequestAnswered(_AboutRequest, tag="answered"):
    pass


class RequestSettled(ControlMessage, tag="settled"):
    number: int
    reason: str


class Description(ControlMessage, tag="session"):
    has_terminal: bool
    detach_key: str
    rewind_key: str = "none"
    published: tuple[tuple[int, int], ...] = ()  # on the host, and inside


class Notice(ControlMessage, tag="notice"):
    text: str
    problem: bool
    is_offer: bool = False  # worth showing over a full-screen program too


class Output(ControlMessage, tag="output"):
    data: bytes


class TerminalMode(ControlMessage, tag="mode"):
    lines: bool
    wants_keys: bool


class OutputSkipped(ControlMessage, tag="skipped"):
    pass


class CommandStopped(ControlMessage, tag="stopped"):
    pass


class Ending(NamedTuple):
    status: int
    reason: str
    message: str | None
    summary: str


class SessionEnded(ControlMessage, tag="ended"):
    status: int
    reason: str
    message: str | None
    summary: str
    notes: tuple[str, ...] = ()  # for the caller alone

    @property
    def ending(self) -> Ending:
        return Ending(self.status, self.reason, self.message, self.summary)


ToClient = (
    SessionReady | Started | Done | ErrorReply | RequestWaits | RequestAnswered | RequestSettled | Description
    | Notice | Output | TerminalMode | OutputSkipped | CommandStopped | SessionEnded | CheckpointMarked
)  # fmt: skip
