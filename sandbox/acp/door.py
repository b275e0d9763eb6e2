"""Decides what each message from the editor or the agent becomes. It does no I/O but to resolve paths.

The editor runs outside the walls and does what an agent asks, so only what `allowed.py` lists gets through.
We also put questions of our own to the editor, on the same stream. Three rules keep those from the agent:

- We choose the id of every request that the editor gets, and its response goes to whoever asked.
- A response from the agent counts only for a request that the editor has open with it.
- Only a response from the editor answers one of our requests.

    agent   {"id": 1, "method": "session/request_permission"}  ->  editor  {"id": 7, ...}
    we      may `git push` run?                                ->  editor  {"id": 8, ...}
    agent   {"id": 8, "result": "once"}                            dropped
    editor  {"id": 7, "result": ...}                           ->  agent   {"id": 1, ...}

The protocol's sessions are called conversations here, since one session of ours holds any number of them.
"""

import itertools
import json
from collections.abc import Callable
from typing import Any, NamedTuple

from sandbox.acp import allowed, wire
from sandbox.acp.markdown import ChunkBoundaries, without_images
from sandbox.acp.prompts import PermissionPrompt
from sandbox.acp.shapes import ProjectPaths, ShapeError, ValueShape, copied
from sandbox.acp.wire import BadRpcLine, JsonObject, RpcCall, RpcId, RpcMessage, RpcReader, RpcResponse
from sandbox.core.globs import within
from sandbox.core.ipc.events import Reply
from sandbox.core.ipc.requests import REASONS, Request
from sandbox.core.linux.links import follow_if_reachable
from sandbox.core.text import shorten

MOST_OPEN_QUESTIONS = 100  # of the agent's
_LONGEST_ERROR = 4000


class DoorExits(NamedTuple):
    editor: Callable[[bytes], None]
    agent: Callable[[bytes], None]
    answer: Callable[[int, Reply], None]  # to the supervisor
    note: Callable[[str], None]  # to the user; it may hold text from the sandbox


class _OpenCall(NamedTuple):
    method: str
    conversation: str | None


class _CallRefused(Exception):
    def __init__(self, code: int, why: str) -> None:
        super().__init__(why)
        self.code = code


class EditorDoor:
    def __init__(self, project: str, exits: DoorExits) -> None:
        self.unshown: dict[int, Request] = {}  # ours, while there is no conversation to show them in
        self._project, self._exits = project, exits
        self._editor_lines, self._agent_lines = RpcReader(), RpcReader()
        self._ids = itertools.count(1)
        self._editor_calls: dict[RpcId, _OpenCall] = {}
        self._agent_ids: dict[RpcId, RpcId] = {}  # of its questions, by the id that the editor knows
        self._prompts: dict[RpcId, PermissionPrompt] = {}
        self._conversations: list[str] = []  # the one that was last used comes last
        self._boundaries = ChunkBoundaries()

    def from_editor(self, data: bytes) -> None:
        for message in self._editor_lines.feed(data):
            self._take(message, "editor", self._exits.editor, self._editor_calls_agent, self._editor_responds)

    def from_agent(self, data: bytes) -> None:
        for message in self._agent_lines.feed(data):
            self._take(message, "agent", self._exits.agent, self._agent_calls_editor, self._agent_responds)

    def ask(self, request: Request) -> None:
        if not any(prompt.request.number == request.number for prompt in self._prompts.values()):
            self.unshown[request.number] = request
            self._show_requests()

    def settled(self, number: int, reason: str) -> None:
        """The request was answered elsewhere or has expired, so its prompt is withdrawn."""
        self.unshown.pop(number, None)
        for id, prompt in list(self._prompts.items()):
            if prompt.request.number == number:
                self._withdraw(id)
                self._update(prompt.conclusion(reason, has_failed=False))

    def _take(
        self,
        message: RpcMessage,
        sender: str,
        send_back: Callable[[bytes], None],
        on_call: Callable[[RpcCall], None],
        on_response: Callable[[RpcResponse], None],
    ) -> None:
        if isinstance(message, RpcResponse):
            on_response(message)
        elif isinstance(message, BadRpcLine):
            refusal = self._refusal(f"a message from the {sender}", message.why)
            if message.is_response:
                on_response(RpcResponse(message.id, None, {"message": refusal}))
            else:
                send_back(wire.error_line(message.id, message.code, refusal))
        else:
            try:
                on_call(message)
            except (_CallRefused, ShapeError) as error:
                refusal = self._refusal(f"the {sender}'s {shorten(message.method, 60)}", str(error))
                if message.id is not None:
                    code = error.code if isinstance(error, _CallRefused) else wire.INVALID_PARAMS
                    send_back(wire.error_line(message.id, code, refusal))

    def _refusal(self, what: str, why: str) -> str:
        self._exits.note(f"refused {what}: {why}")
        return f"sandbox refused {what}: {why}"

    def _copy(self, value: Any, shape: ValueShape) -> JsonObject:
        copy: JsonObject = copied(value, shape, ProjectPaths(self._project))
        return copy

    def _editor_calls_agent(self, call: RpcCall) -> None:
        if call.id is None and call.method == allowed.CANCEL_TURN:
            params = self._copy(call.params, {"sessionId!": str})
            self._refuse_requests_in(params["sessionId"])
        elif call.id is None and call.method == allowed.CANCEL_REQUEST:
            params = self._copy(call.params, {"requestId!": (int, str)})
        elif call.id is not None and call.method in allowed.EDITOR_METHODS:
            if call.id in self._editor_calls:
                raise _CallRefused(wire.INVALID_REQUEST, "its id is in use")
            params = self._params_for_agent(call)
            self._editor_calls[call.id] = _OpenCall(call.method, conversation := params.get("sessionId"))
            if conversation and call.method == "session/prompt":
                self._use(conversation)
            elif conversation in self._conversations and call.method in allowed.CLOSING_METHODS:
                self._conversations.remove(conversation)
                self._refuse_requests_in(conversation)
        else:
            raise _CallRefused(wire.NO_SUCH_METHOD, "it is not among the methods that are passed on")
        self._exits.agent(wire.call_line(call.id, call.method, params))

    def _params_for_agent(self, call: RpcCall) -> JsonObject:
        params = self._copy(call.params, allowed.EDITOR_METHODS[call.method].params)
        if call.method == "initialize":
            params["protocolVersion"] = allowed.VERSION
            offered = params.get("clientCapabilities") or {}
            params["clientCapabilities"] = offered | allowed.NO_HOST_ABILITIES
        if params.get("cwd") is not None:
            params["cwd"] = self._folder_inside(params["cwd"])
        if call.method in allowed.OPENING_METHODS:
            params["mcpServers"] = []
            if servers := self._copy(call.params, {"mcpServers": [{"name!": str}]}).get("mcpServers"):
                self._exits.note(
                    f"left out the editor's MCP servers ({', '.join(each['name'] for each in servers)}), "
                    "whose settings may hold secrets; set them up in the agent's own settings"
                )
            if call.params.get("additionalDirectories"):
                self._exits.note("left out the editor's other folders; show them with --read or --write")
        return params

    def _folder_inside(self, cwd: str) -> str:
        """The editor may know the project by a link that the sandbox does not have."""
        found = cwd.startswith("/") and cwd.isprintable() and follow_if_reachable(cwd)
        if not found or not within(found.real, self._project):
            why = (
                f"{cwd} is outside this sandbox's project, {self._project}; start one there, or use --project"
            )
            raise _CallRefused(wire.INVALID_PARAMS, why)
        return found.real

    def _agent_responds(self, response: RpcResponse) -> None:
        if response.id is None or not (call := self._editor_calls.pop(response.id, None)):
            self._exits.note("dropped a response from the agent to nothing that the editor had asked")
            return
        if response.error is not None:
            self._exits.editor(_plain_error(response.id, response.error))
            return
        try:
            result = self._copy(response.result or {}, allowed.EDITOR_METHODS[call.method].result)
            if result.get("protocolVersion", allowed.VERSION) != allowed.VERSION:
                raise ShapeError(f"only version {allowed.VERSION} of the protocol is passed on")
        except ShapeError as error:
            refusal = self._refusal(f"the agent's response to {call.method}", str(error))
            self._exits.editor(wire.error_line(response.id, wire.INTERNAL_ERROR, refusal))
            return
        self._exits.editor(wire.result_line(response.id, result))
        if call.method in allowed.OPENING_METHODS and (opened := result.get("sessionId", call.conversation)):
            self._use(opened)

    def _agent_calls_editor(self, call: RpcCall) -> None:
        if call.id is None and call.method == allowed.UPDATE:
            params = self._copy(call.params, allowed.UPDATE_PARAMS)
            update = params["update"]
            if isinstance(chunk := update.get("content"), dict) and "text" in chunk:
                stream = (params["sessionId"], update["sessionUpdate"], update.get("messageId"))
                chunk["text"] = self._boundaries.joined_safely(chunk["text"], stream)
            self._update(params)
        elif call.id is None and call.method == allowed.CANCEL_REQUEST:
            wanted = self._copy(call.params, {"requestId!": (int, str)})["requestId"]
            for id in [ours for ours, theirs in self._agent_ids.items() if theirs == wanted]:
                self._exits.editor(wire.call_line(None, call.method, {"requestId": id}))
        elif call.id is not None and call.method == allowed.ASK_PERMISSION:
            if len(self._agent_ids) >= MOST_OPEN_QUESTIONS:
                raise _CallRefused(wire.INVALID_REQUEST, f"{MOST_OPEN_QUESTIONS} are open already")
            params, id = self._copy(call.params, allowed.PERMISSION_PARAMS), next(self._ids)
            self._agent_ids[id] = call.id
            self._exits.editor(wire.call_line(id, call.method, params))
        else:
            raise _CallRefused(wire.NO_SUCH_METHOD, "the editor would act on it outside the sandbox")

    def _editor_responds(self, response: RpcResponse) -> None:
        """A response to a prompt that we have withdrawn is dropped."""
        if response.id in self._prompts:
            prompt = self._prompts.pop(response.id)
            self._answer(prompt, prompt.reply_in(response))
        elif response.id in self._agent_ids:
            id = self._agent_ids.pop(response.id)
            try:
                line = wire.result_line(id, self._copy(response.result, allowed.PERMISSION_RESULT))
            except ShapeError:
                line = _plain_error(id, response.error or {})
            self._exits.agent(line)

    def _use(self, conversation: str) -> None:
        self._conversations = [*(each for each in self._conversations if each != conversation), conversation]
        self._show_requests()

    def _show_requests(self) -> None:
        """Nothing says which conversation a process works for, so it prefers one that is in a turn."""
        busy = {call.conversation for call in self._editor_calls.values() if call.method == "session/prompt"}
        likeliest = sorted(self._conversations, key=busy.__contains__)
        while likeliest and self.unshown:
            prompt = PermissionPrompt(self.unshown.pop(min(self.unshown)), likeliest[-1])
            self._prompts[id := next(self._ids)] = prompt
            self._update(prompt.announcement())
            self._exits.editor(wire.call_line(id, allowed.ASK_PERMISSION, prompt.question()))

    def _refuse_requests_in(self, conversation: str) -> None:
        for id, prompt in list(self._prompts.items()):
            if prompt.conversation == conversation:
                self._withdraw(id)
                self._answer(prompt, "no")

    def _answer(self, prompt: PermissionPrompt, reply: Reply) -> None:
        self._exits.answer(prompt.request.number, reply)
        self._update(prompt.conclusion(REASONS[reply], has_failed=reply == "no"))

    def _withdraw(self, id: RpcId) -> None:
        del self._prompts[id]
        self._exits.editor(wire.call_line(None, allowed.CANCEL_REQUEST, {"requestId": id}))

    def _update(self, params: JsonObject) -> None:
        self._exits.editor(wire.call_line(None, allowed.UPDATE, params))


def _plain_error(id: RpcId, error: JsonObject) -> bytes:
    """Its `data` becomes text: as an object, it could list sign-in methods for the editor to carry out."""

    def as_text(value: object) -> str:
        return without_images(shorten(value if isinstance(value, str) else json.dumps(value), _LONGEST_ERROR))

    code, data = error.get("code"), error.get("data")
    code = code if type(code) is int and abs(code) < 1 << 31 else wire.INTERNAL_ERROR
    return wire.error_line(
        id, code, as_text(error.get("message", "no result")), as_text(data) if data else None
    )
