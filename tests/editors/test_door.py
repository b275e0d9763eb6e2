"""What each message becomes on its way between an editor and an agent."""

import json

import pytest
from acp import schema

from sandbox.acp import wire
from sandbox.acp.door import MOST_OPEN_QUESTIONS, DoorExits, EditorDoor
from sandbox.core.ipc.requests import EVERY_KIND, Request
from tests.support.editor import rpc

pytestmark = pytest.mark.pure

ASK = "session/request_permission"
QUESTION = {"sessionId": "talk", "toolCall": {"toolCallId": "c"}, "options": []}


class Bench:
    def __init__(self, project):
        self.project = project
        self.editor, self.agent, self.answers, self.notes = [], [], [], []
        exits = DoorExits(
            lambda line: self.editor.append(json.loads(line)),
            lambda line: self.agent.append(json.loads(line)),
            lambda *answer: self.answers.append(answer),
            self.notes.append,
        )
        self.door = EditorDoor(str(project), exits)

    def editor_says(self, **members):
        self.door.from_editor(f"{rpc(**members)}\n".encode())

    def agent_says(self, **members):
        self.door.from_agent(f"{rpc(**members)}\n".encode())

    def call(self, method, params=None, **response):
        """The response, as the editor gets it."""
        self.editor_says(id="call", method=method, params=params)
        self.agent_says(id="call", **response)
        return next(each for each in reversed(self.editor) if each.get("id") == "call")

    def open(self, name="talk"):
        self.call("session/new", {"cwd": str(self.project)}, result={"sessionId": name})

    def update(self, kind, **fields):
        update = {"sessionUpdate": kind, **fields}
        self.agent_says(method="session/update", params={"sessionId": "talk", "update": update})
        return self.editor.pop()["params"]["update"]


@pytest.fixture
def bench(tmp_path):
    (tmp_path / "app").mkdir()
    return Bench(tmp_path / "app")


def request(number=1, kind="command", subject="git push", grant="git push"):
    return Request(number, kind, subject, "git push", "irreversible", grant, "/bin/sh", 3, 1)


def asking(**more):
    return rpc(id=1, method=ASK, params=QUESTION | more)


@pytest.mark.parametrize(
    ("line", "why"),
    [
        (f"[{asking()}]", "a batch"),
        (asking()[:-1] + ', "method": "fs/read_text_file"}', "the same key twice"),
        (asking()[:-1] + ', "\\u006dethod": "fs/read_text_file"}', "the same key twice"),
        (asking()[:-1] + ', "result": {}}', "neither a call nor a response"),
        (asking() + asking(), "not JSON"),
        (asking() + "\r" + asking(), "not JSON"),
        (asking().replace("2.0", "1.0"), "not JSON-RPC 2.0"),
        (asking().replace('"id": 1', '"id": true'), "its id"),
        (asking().replace('"id": 1', '"id": 1.0'), "its id"),
        (asking().replace('"id": 1', '"id": null'), "its id"),
        (asking(a=float("nan")), "not finite"),
        (asking(a=1.5).replace("1.5", "1e999"), "not finite"),
        (asking(a=1.5).replace("1.5", "[" * 100_000 + "]" * 100_000), "nested more than 64"),
        (asking(a=[0] * wire.MOST_VALUES), "more than 200,000 values"),
        (asking(sessionId="../../.bashrc"), "`sessionId`"),
        (rpc(id=1, method="Session/Request_Permission", params=QUESTION), "outside the sandbox"),
        (rpc(id=1, method="session/update", params=QUESTION), "outside the sandbox"),
        (rpc(id=1, method="elicitation/create", params={"mode": "url"}), "outside the sandbox"),
        (rpc(id=1, method="mcp/message"), "outside the sandbox"),
    ],
    ids=lambda value: value[:25],
)
def test_a_line_that_could_be_read_in_two_ways_or_is_not_listed_is_refused(bench, line, why):
    bench.door.from_agent(f"{line}\n{asking()}\n".encode())
    assert [each["method"] for each in bench.editor] == [ASK]  # the sound one after it
    (refusal,) = bench.agent
    assert why in refusal["error"]["message"] and why in bench.notes[0]


def test_brackets_and_quotes_in_text_count_towards_no_limit(bench):
    text = '[{\\",' * wire.MOST_VALUES + "\\"
    assert (
        bench.update("agent_message_chunk", content={"type": "text", "text": text})["content"]["text"] == text
    )


def test_an_endless_line_is_refused_before_it_ends_and_nobody_waits_for_it(bench):
    bench.editor_says(id=4, method="session/list")
    bench.door.from_agent(b'{"jsonrpc":"2.0","id":4,"result":"' + b"x" * wire.LONGEST_LINE)
    assert bench.editor[0]["id"] == 4 and "longer than 16 MiB" in bench.editor[0]["error"]["message"]
    bench.door.from_agent(f"{asking()}\n{asking()}\n".encode())
    assert len(bench.editor) == 2  # the first is the end of that line


def test_a_response_counts_once_and_only_for_the_very_id(bench):
    bench.editor_says(id=1, method="logout")
    bench.editor_says(id=1, method="logout")
    assert "in use" in bench.editor.pop()["error"]["message"] and len(bench.agent) == 1
    for id in ("1", 2, 1, 1):
        bench.agent_says(id=id, result={})
    assert bench.editor == [json.loads(rpc(id=1, result={}))]


def test_the_agent_s_own_questions_are_answered_and_cancelled_under_its_own_ids(bench):
    for id in range(MOST_OPEN_QUESTIONS + 1):
        bench.agent_says(id=f"q{id}", method=ASK, params=QUESTION)
    assert (
        len(bench.editor) == MOST_OPEN_QUESTIONS and "open already" in bench.agent.pop()["error"]["message"]
    )
    bench.agent_says(method="$/cancel_request", params={"requestId": "q1"})
    assert bench.editor[-1]["params"] == {"requestId": bench.editor[1]["id"]}
    bench.editor_says(id=bench.editor[1]["id"], error={"code": -32800, "message": "cancelled"})
    bench.editor_says(id=bench.editor[0]["id"], result={"outcome": {"outcome": "cancelled"}, "_meta": {}})
    assert [each["id"] for each in bench.agent] == ["q1", "q0"] and bench.agent[0]["error"]["code"] == -32800
    assert bench.agent[1]["result"] == {"outcome": {"outcome": "cancelled"}}


def test_the_editor_s_secrets_stay_outside(bench):
    servers = [
        {
            "name": "one",
            "command": "serve",
            "args": ["--key=SECRET"],
            "env": [{"name": "K", "value": "SECRET"}],
        },
        {"name": "two", "type": "http", "url": "https://example.com/SECRET", "headers": []},
    ]
    opening = {
        "sessionId": "talk",
        "cwd": str(bench.project),
        "mcpServers": servers,
        "_meta": {"k": "SECRET"},
    }
    for method in ("session/new", "session/load", "session/resume", "session/fork"):
        bench.editor_says(id=method, method=method, params=opening)
        assert bench.agent[-1]["params"]["mcpServers"] == []
    bench.editor_says(id=1, method="authenticate", params={"methodId": "key", "_meta": {"api-key": "SECRET"}})
    bench.editor_says(id=2, method="providers/set", params={"headers": {"authorization": "SECRET"}})
    bench.editor_says(method="_editor/keys", params={"k": "SECRET"})
    assert len(bench.agent) == 5 and "SECRET" not in str([bench.agent, bench.notes])
    assert "MCP servers (one, two)" in bench.notes[0] and bench.editor[0]["error"]["code"] == -32601


def test_a_conversation_opens_only_in_the_project(bench, tmp_path):
    (tmp_path / "link").symlink_to("app")
    for cwd in (str(tmp_path), f"{bench.project}/..", f"{bench.project}-old", "app", "/\0"):
        bench.editor_says(id=1, method="session/new", params={"cwd": cwd})
        assert "outside this sandbox's project" in bench.editor.pop()["error"]["message"]
    bench.editor_says(id=1, method="session/new", params={"cwd": f"{tmp_path}/link/src"})
    assert [each["params"]["cwd"] for each in bench.agent] == [f"{bench.project}/src"]


def test_only_the_version_that_we_know_is_spoken(bench):
    response = bench.call("initialize", {"protocolVersion": 2}, result={"protocolVersion": 2})
    assert bench.agent[0]["params"]["protocolVersion"] == 1
    assert "only version 1" in response["error"]["message"]


def test_an_error_cannot_carry_a_sign_in_method(bench):
    error = {"code": -32000, "message": "Sign in", "data": {"authMethods": [{"type": "terminal"}]}}
    passed = bench.call("logout", error=error)["error"]
    assert passed == error | {"data": json.dumps(error["data"])}


def test_the_editor_is_pointed_at_no_file_outside_the_project(bench, tmp_path):
    (bench.project / "link").symlink_to(tmp_path)
    (bench.project / "loop").symlink_to("loop")
    inside = f"{bench.project}/new/a.txt"
    outside = [
        "/etc/passwd",
        f"{bench.project}/../a",
        f"{bench.project}/link/a",
        f"{bench.project}/loop",
        "a",
    ]
    paths = [*outside, inside]
    links = [f"file://{path}" for path in paths] + [f"file://{bench.project}/%2e%2e/a", "vscode://run"]
    content = [{"type": "diff", "path": path, "newText": ""} for path in paths]
    content += [
        {"type": "content", "content": {"type": "resource_link", "name": "a", "uri": x}} for x in links
    ]
    call = bench.update(
        "tool_call",
        toolCallId="c",
        title="Edit",
        locations=[{"path": path} for path in paths],
        content=[*content, {"type": "terminal", "terminalId": "t"}],
    )
    schema.ToolCallStart.model_validate(call)
    assert call["locations"] == [{"path": inside}] and len(call["content"]) == len(content)
    live = [each.get("content", each) for each in call["content"] if "text" not in each.get("content", each)]
    assert [each.get("path") or each["uri"] for each in live] == [inside, f"file://{inside}"]
    listed = [{"sessionId": "s", "cwd": path} for path in paths]
    assert bench.call("session/list", result={"sessions": listed})["result"] == {"sessions": listed[-1:]}


def test_no_image_forms_in_the_agent_s_text_however_it_is_cut(bench):
    text = "See ![a](https://example.com/?secret) and list[0]!"
    for cut in range(len(text)):
        shown = ""
        for kind, part in [
            ("message", text[:cut]),
            ("thought", "hm"),
            ("message", ""),
            ("message", text[cut:]),
        ]:
            chunk = bench.update(f"agent_{kind}_chunk", content={"type": "text", "text": part})
            shown += chunk["content"]["text"] if kind == "message" else ""
        assert shown == text.replace("![", "! [")
    image = {"type": "image", "mimeType": "image/png", "data": "AA=="}
    assert (
        bench.update("agent_message_chunk", content=image | {"uri": "https://a.example"})["content"] == image
    )


@pytest.mark.parametrize("kind", EVERY_KIND)
def test_a_request_of_any_kind_waits_for_a_conversation_and_is_then_shown_whole(bench, kind):
    asked = request(kind=kind, subject="x ``` ![a](b)\n\x1b[2J" + "y" * 5000)
    asked.content = ("first commit",)
    bench.door.ask(asked)
    assert bench.editor == []
    bench.open()
    bench.door.ask(asked)  # the supervisor may list it again
    _, announcement, question = bench.editor
    schema.SessionNotification.model_validate(announcement["params"])
    shown = schema.RequestPermissionRequest.model_validate(question["params"])
    assert [each.option_id for each in shown.options] == ["once", "session", "always", "no"]
    assert shown.tool_call.title.startswith(f"sandbox: allow this {kind}? ```` x ```")
    fence, subject, commit, *details, end = shown.tool_call.content[0].content.text.split("\n")
    assert (fence, end, commit) == ("````", "````", "  first commit")
    assert subject == "x ``` ![a](b)\\n\\x1b[2J" + "y" * 5000 and "rule    git push (irreversible)" in details


@pytest.mark.parametrize(
    "response",
    [
        {"result": {"outcome": {"outcome": "cancelled"}}},
        {"result": {"outcome": {"outcome": "selected", "optionId": "always"}}},  # which was not offered
        {"result": None},
        {"error": {"code": -32601, "message": "unknown"}},
    ],
)
def test_whatever_is_not_an_offered_yes_is_a_no(bench, response):
    bench.open()
    bench.door.ask(request(grant=""))
    question = bench.editor[-1]
    assert [each["optionId"] for each in question["params"]["options"]] == ["once", "no"]
    bench.editor_says(id=question["id"], **response)
    assert bench.answers == [(1, "no")] and bench.editor[-1]["params"]["update"]["status"] == "failed"


def test_a_request_goes_to_the_conversation_in_a_turn_and_ends_with_it(bench):
    bench.open("busy")
    bench.editor_says(id=1, method="session/prompt", params={"sessionId": "busy", "prompt": []})
    bench.open("idle")
    bench.door.ask(request(1))
    assert bench.editor[-1]["params"]["sessionId"] == "busy"
    bench.editor_says(id=2, method="session/close", params={"sessionId": "busy"})
    bench.door.ask(request(2))
    assert bench.answers == [(1, "no")] and bench.editor[-1]["params"]["sessionId"] == "idle"
