"""All that passes between an editor and an agent, for version 1 of the protocol. See `shapes.py`.

What is missing is missing on purpose:

- `fs/*`, `terminal/*`, `mcp/*` and `elicitation/*` have the editor read, write, run or open something.
- Extension methods and `_meta` mean whatever an editor likes. One `_meta` key names a command to run.
- A sign-in method with a `type` has the editor start a program, with arguments or variables of the agent's.
- `mcpServers` and `providers/set` carry the editor's secrets.
"""

import json
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from sandbox.acp.markdown import as_code, without_images
from sandbox.acp.shapes import ProjectPaths, ShapeError, ValueShape, copied
from sandbox.acp.wire import LONGEST_ID, JsonObject
from sandbox.core.text import printable, shorten

VERSION = 1
OUR_TOOL_CALLS = "sandbox-request-"  # how their ids begin

UPDATE, ASK_PERMISSION = "session/update", "session/request_permission"
CANCEL_TURN, CANCEL_REQUEST = "session/cancel", "$/cancel_request"


def _prose(value: Any, paths: ProjectPaths) -> str:
    return without_images(copied(value, str, paths))


def _any_data(value: Any, _: ProjectPaths) -> Any:
    """A tool's own input or output, which an editor only shows."""
    return json.loads(without_images(json.dumps(value)))


def _name(value: Any, _: ProjectPaths) -> str:
    if not (isinstance(value, str) and 0 < len(value) <= LONGEST_ID and value.isprintable()):
        raise ShapeError("it is no name")
    return value


def _session_id(value: Any, paths: ProjectPaths) -> str:
    """An editor may name a file after it."""
    if "/" in (name := _name(value, paths)) or "\\" in name or name.startswith("."):
        raise ShapeError("it could be taken for a path")
    return name


def _tool_call_id(value: Any, paths: ProjectPaths) -> str:
    """With an id of ours, the agent could rewrite the text of one of our prompts."""
    if (name := copied(value, str, paths)).startswith(OUR_TOOL_CALLS):
        raise ShapeError("it is one of ours")
    return str(name)


def _count(value: Any, _: ProjectPaths) -> int:
    if type(value) is not int or not 0 <= value < 1 << 32:
        raise ShapeError("it is no count")
    return value


def _path(value: Any, paths: ProjectPaths) -> str:
    return paths.real(value)


def _file_uri(value: Any, paths: ProjectPaths) -> str:
    if not (uri := copied(value, str, paths)).startswith("file:///"):
        raise ShapeError("it is no file")
    return f"file://{quote(paths.real(unquote(uri.removeprefix('file://').partition('#')[0])))}"


def _mention(text: str) -> JsonObject:
    return {"type": "text", "text": as_code(without_images(shorten(printable(text[:501]), 500)))}


def _link_as_text(value: Any, paths: ProjectPaths) -> JsonObject:
    return _mention(copied(value, {"type!": {"resource_link"}, "uri!": str}, paths)["uri"])


def _resource_as_text(value: Any, paths: ProjectPaths) -> JsonObject:
    found = copied(value, {"type!": {"resource"}, "resource!": {"text!": _prose}}, paths)
    return {"type": "text", "text": found["resource"]["text"]}


def _diff_as_text(value: Any, paths: ProjectPaths) -> JsonObject:
    path = copied(value, {"type!": {"diff"}, "path!": str}, paths)["path"]
    return {"type": "content", "content": _mention(f"a change outside the project: {path}")}


def _sign_in_method(value: Any, paths: ProjectPaths) -> Any:
    if isinstance(value, dict) and value.get("type", "agent") != "agent":
        raise ShapeError("the editor would carry it out")
    return copied(value, {"id!": _name, **_LABELLED}, paths)


_LABELLED = {"name!": _prose, "description": _prose}
_RASTER_IMAGES = {"image/png", "image/jpeg", "image/gif", "image/webp"}  # an SVG can refer to other files
_CONTENT = (
    {"type!": {"text"}, "text!": _prose},
    {"type!": {"image"}, "mimeType!": _RASTER_IMAGES, "data!": str},
    {"type!": {"audio"}, "mimeType!": {"audio/wav", "audio/mpeg", "audio/mp3", "audio/ogg"}, "data!": str},
    {"type!": {"resource_link"}, "uri!": _file_uri, **_LABELLED, "title": _prose, "mimeType": _name},
    {"type!": {"resource"}, "resource!": {"uri!": _file_uri, "text!": _prose, "mimeType": _name}},
    _link_as_text,
    _resource_as_text,
)
_TOOL_CALL = {
    "toolCallId!": _tool_call_id,
    "title": _prose,
    "name": _prose,
    "kind": {"read", "edit", "delete", "move", "search", "execute", "think", "fetch", "switch_mode", "other"},
    "status": {"pending", "in_progress", "completed", "failed"},
    "content": [
        (
            {"type!": {"content"}, "content!": _CONTENT},
            {"type!": {"diff"}, "path!": _path, "oldText": str, "newText!": str},
            _diff_as_text,
        )
    ],
    "locations": [{"path!": _path, "line": _count}],
    "rawInput": _any_data,
    "rawOutput": _any_data,
}
_CHOICE = {"value!": str, **_LABELLED}
_OPTION = {"id!": _name, **_LABELLED, "category": _name}
_CONFIG_OPTIONS = [
    (
        {
            "type!": {"select"},
            **_OPTION,
            "currentValue!": str,
            "options!": [(_CHOICE, {"group!": _name, "name!": _prose, "options!": [_CHOICE]})],
        },
        {"type!": {"boolean"}, **_OPTION, "currentValue!": bool},
    )
]
_SETTINGS = {
    "modes": {"currentModeId!": str, "availableModes!": [{"id!": str, **_LABELLED}]},
    "models": {"currentModelId!": str, "availableModels!": [{"modelId!": str, **_LABELLED}]},
    "configOptions": _CONFIG_OPTIONS,
}
_CHUNK = {"content!": _CONTENT, "messageId": _name}
_UPDATES: dict[str, dict[str, ValueShape]] = {
    "user_message_chunk": _CHUNK,
    "agent_message_chunk": _CHUNK,
    "agent_thought_chunk": _CHUNK,
    "tool_call": _TOOL_CALL,
    "tool_call_update": _TOOL_CALL,
    "plan": {"entries!": [{"content!": _prose, "priority!": _name, "status!": _name}]},
    "available_commands_update": {"availableCommands!": [{**_LABELLED, "input": {"hint!": _prose}}]},
    "current_mode_update": {"currentModeId!": str},
    "config_option_update": {"configOptions!": _CONFIG_OPTIONS},
    "session_info_update": {"title": _prose, "updatedAt": _name},
    "usage_update": {"used!": _count, "size!": _count, "cost": {"amount!": float, "currency!": _name}},
    "notice": {"severity!": _name, "title!": _prose, "description": _prose},
}

# From the agent.
UPDATE_PARAMS = {
    "sessionId!": _session_id,
    "update!": tuple({"sessionUpdate!": {kind}, **fields} for kind, fields in _UPDATES.items()),
}
PERMISSION_PARAMS = {
    "sessionId!": _session_id,
    "toolCall!": _TOOL_CALL,
    "options!": [
        {
            "optionId!": str,
            "name!": _prose,
            "kind!": {"allow_once", "allow_always", "reject_once", "reject_always"},
        }
    ],
}

# From the editor.
PERMISSION_RESULT = {
    "outcome!": ({"outcome!": {"selected"}, "optionId!": str}, {"outcome!": {"cancelled"}}),
}


class EditorMethod(NamedTuple):
    params: ValueShape
    result: ValueShape  # from the agent


def _as_given(value: Any, _: ProjectPaths) -> Any:
    """The user's own words and attachments."""
    return value


_SESSION = {"sessionId!": str}
_OPENING = {"cwd!": str, "systemPrompt": _as_given, "configOptions": _as_given}
_PROGRAM = {"name!": _prose, "title": _prose, "version!": _prose}
_ABILITY: dict[str, ValueShape] = {}  # an empty object says that it is there

EDITOR_METHODS = {
    "initialize": EditorMethod(
        {
            "clientInfo": _PROGRAM,
            "clientCapabilities": {"session": {"configOptions": {"boolean": _ABILITY}, "notices": _ABILITY}},
        },
        {
            "protocolVersion!": int,
            "agentInfo": _PROGRAM,
            "authMethods": [_sign_in_method],
            "agentCapabilities": {
                "loadSession": bool,
                "promptCapabilities": dict.fromkeys(("image", "audio", "embeddedContext"), bool),
                "sessionCapabilities": dict.fromkeys(
                    ("list", "delete", "fork", "resume", "close", "title"), _ABILITY
                )
                | {"systemPrompt": {"mode": {"override": _ABILITY}}},
                "auth": {"logout": _ABILITY},
            },
        },
    ),
    "authenticate": EditorMethod({"methodId!": str}, {}),
    "logout": EditorMethod({}, {}),
    "session/new": EditorMethod(_OPENING, {"sessionId!": _session_id, **_SETTINGS}),
    "session/fork": EditorMethod(_SESSION | _OPENING, {"sessionId!": _session_id, **_SETTINGS}),
    "session/load": EditorMethod(_SESSION | _OPENING, _SETTINGS),
    "session/resume": EditorMethod(_SESSION | _OPENING, _SETTINGS),
    "session/list": EditorMethod(
        {"cwd": str, "cursor": str},
        {
            "sessions!": [{"sessionId!": _session_id, "cwd!": _path, "title": _prose, "updatedAt": _name}],
            "nextCursor": str,
        },
    ),
    "session/close": EditorMethod(_SESSION, {}),
    "session/delete": EditorMethod(_SESSION, {}),
    "session/set_title": EditorMethod({**_SESSION, "title!": str}, {"title!": _prose}),
    "session/set_mode": EditorMethod({**_SESSION, "modeId!": str}, {}),
    "session/set_model": EditorMethod({**_SESSION, "modelId!": str}, {}),
    "session/set_config_option": EditorMethod(
        {**_SESSION, "configId!": str, "type": str, "value!": (str, bool)},
        {"configOptions!": _CONFIG_OPTIONS},
    ),
    "session/prompt": EditorMethod(
        {**_SESSION, "prompt!": [_as_given]},
        {
            "stopReason!": _name,
            "usage": {"totalTokens!": _count, "inputTokens!": _count, "outputTokens!": _count}
            | dict.fromkeys(("thoughtTokens", "cachedReadTokens", "cachedWriteTokens"), _count),
        },
    ),
}
OPENING_METHODS = {"session/new", "session/fork", "session/load", "session/resume"}
CLOSING_METHODS = {"session/close", "session/delete"}
NO_HOST_ABILITIES = {"fs": {"readTextFile": False, "writeTextFile": False}, "terminal": False}
