"""What an agent writes to an editor under `run --acp`."""

import json

from fuzz.target import FuzzTarget, pieces
from sandbox.acp.allowed import OUR_TOOL_CALLS
from sandbox.acp.door import DoorExits, EditorDoor
from sandbox.acp.wire import LONGEST_LINE
from sandbox.core.ipc.requests import Request

PROJECT = "/nonexistent/app"
SECRET = "the subject that the agent must not see"
_OPAQUE = ("rawInput", "rawOutput")


def _line(**members: object) -> bytes:
    return json.dumps({"jsonrpc": "2.0", **members}).encode() + b"\n"


def _check_members(value: object) -> None:
    if isinstance(value, list):
        for item in value:
            _check_members(item)
    elif isinstance(value, dict):
        assert not value.keys() & {"_meta", "terminalId", "command", "args", "env"}
        for name in value.keys() & {"path", "cwd", "uri"}:
            path = value[name].removeprefix("file://")
            assert f"{path}/".startswith(f"{PROJECT}/") and ".." not in path.split("/")
        assert not value.get("toolCallId", "").startswith(OUR_TOOL_CALLS)
        assert "![" not in value.get("text", "")
        _check_members([inner for name, inner in value.items() if name not in _OPAQUE])


def check_agent(data: bytes) -> None:
    """While the editor has calls open and shows a prompt of ours, no input widens the door or answers it."""
    to_editor: list[bytes] = []
    to_agent: list[bytes] = []
    answers = []
    exits = DoorExits(to_editor.append, to_agent.append, lambda *answer: answers.append(answer), str.strip)
    door, open_calls = EditorDoor(PROJECT, exits), {0, 1, 2, "three"}
    door.from_editor(
        _line(id=0, method="initialize")
        + _line(id=1, method="session/new", params={"cwd": PROJECT})
        + _line(id=2, method="session/list")
        + _line(id="three", method="session/prompt", params={"sessionId": "s", "prompt": []})
    )
    door.ask(Request(1, "command", SECRET, "rule", "", "grant", None, None, 1))
    used_ids = {json.loads(to_editor[-1])["id"]}
    to_editor.clear()
    for piece in pieces(data) if len(data) < 1 << 16 else [data]:
        door.from_agent(piece)
    door.from_agent(b"\n")
    assert not answers
    assert SECRET.encode() in data or not any(SECRET.encode() in line for line in to_agent)
    for line in to_editor:
        assert len(line.decode().splitlines()) == 1
        _check_members(message := json.loads(line))
        match message:
            case {"method": "session/request_permission", "id": id}:
                assert id not in used_ids
                used_ids.add(id)
            case {"method": "$/cancel_request", "params": {"requestId": id}}:
                assert id in used_ids - {min(used_ids)}
            case {"method": method}:
                assert method == "session/update" and "id" not in message
            case _:
                open_calls.remove(message["id"])


def agent_seeds() -> list[bytes]:
    def update(kind: str, **fields: object) -> bytes:
        return _line(
            method="session/update", params={"sessionId": "s", "update": {"sessionUpdate": kind, **fields}}
        )

    contents = [
        {"type": "diff", "path": f"{PROJECT}/a", "oldText": None, "newText": "b"},
        {"type": "diff", "path": f"{PROJECT}/../b", "newText": ""},
        {"type": "terminal", "terminalId": "t"},
        {
            "type": "content",
            "content": {"type": "resource_link", "name": "n", "uri": f"file://{PROJECT}/%2e"},
        },
        {"type": "content", "content": {"type": "resource", "resource": {"uri": "x:y", "text": "![a](b)"}}},
    ]
    call = {
        "toolCallId": "c",
        "title": "t",
        "locations": [{"path": "/etc/passwd", "line": 1}],
        "rawInput": [1.5],
    }
    options = [{"optionId": "once", "name": "Yes", "kind": "allow_once"}]
    sign_ins = [{"id": "a", "name": "A", "_meta": {"command": "sh"}}, {"type": "terminal", "args": []}]
    return [
        _line(
            id=0, result={"protocolVersion": 1, "authMethods": sign_ins, "agentCapabilities": {"auth": {}}}
        ),
        _line(id=1, result={"sessionId": "t", "outcome": {"outcome": "selected", "optionId": "always"}}),
        _line(id=2, result={"sessions": [{"sessionId": "s", "cwd": PROJECT}]})
        + _line(id="three", error={"code": -32000, "message": "\u2028", "data": {"authMethods": sign_ins}}),
        update("tool_call", toolCallId="c", content=contents),
        update("agent_message_chunk", content={"type": "text", "text": "[a] \ud800!"}),
        _line(
            id=1,
            method="session/request_permission",
            params={"sessionId": "s", "toolCall": call, "options": options},
        )
        + _line(method="$/cancel_request", params={"requestId": 1}),
        _line(id=5, method="fs/read_text_file", params={"path": "/etc/passwd"}) + b'[{"a":1,"a":NaN}]\n',
    ]


TARGETS = {"acp": FuzzTarget(check_agent, agent_seeds, LONGEST_LINE, timeout=120)}
