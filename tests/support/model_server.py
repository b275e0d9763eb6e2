"""A scripted model on loopback. It speaks the Messages, Responses and Chat Completions APIs.

It asks for each command of its script in turn, through whichever shell tool the agent offers, and then
says FINAL. It needs only the standard library, so that it also runs inside a sandbox:
`python3 model_server.py PORT COMMAND...`.
"""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

FINAL = "The scripted turn is over."
SHELL_TOOLS = {"Bash": "command", "bash": "command", "shell": "command", "exec_command": "cmd"}
USAGE = {"input_tokens": 10, "output_tokens": 5}


class Request(NamedTuple):
    path: str
    headers: dict  # with lower-case names
    body: dict

    @property
    def key(self):
        return self.headers.get("x-api-key") or self.headers.get("authorization", "").removeprefix("Bearer ")

    @property
    def shell_tool(self):
        offered = (tool.get("function", tool).get("name") for tool in self.body.get("tools") or ())
        return next((name for name in offered if name in SHELL_TOOLS), None)

    @property
    def results(self):
        """What the commands so far printed."""
        found = []
        for item in self.body.get("messages") or self.body.get("input") or ():
            if item.get("type") == "function_call_output":
                found.append(_text(item["output"]))
            elif item.get("role") == "tool":
                found.append(_text(item["content"]))
            elif isinstance(item.get("content"), list):
                found += [_text(b["content"]) for b in item["content"] if b.get("type") == "tool_result"]
        return found


def _text(content):
    return content if isinstance(content, str) else "".join(block.get("text", "") for block in content)


class ModelServer(ThreadingHTTPServer):
    """`script` is a list of shell commands, or a function that gives one for a Request."""

    def __init__(self, script=(), address=("127.0.0.1", 0), tls=None):
        super().__init__(address, _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.script = script
        self.requests = []
        self.port = self.server_address[1]
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError):  # agents hang up on requests that they no longer need
            super().handle_error(request, client_address)

    @property
    def turns(self):
        """The requests that offered a shell, as opposed to those for a title or a summary."""
        return [request for request in self.requests if request.shell_tool]

    def next_call(self, request):
        """(id, tool, arguments as JSON), or None when it is time for the final words."""
        if not (tool := request.shell_tool):
            return None
        commands = self.script(request) if callable(self.script) else self.script
        step = len(request.results)
        if step >= len(commands):
            return None
        return f"call_{step}", tool, json.dumps({SHELL_TOOLS[tool]: commands[step]})


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        # 426 makes an agent that prefers a WebSocket fall back to plain requests.
        self._send(426 if "Upgrade" in self.headers else 404, "{}")

    def do_HEAD(self):
        self._send(200, "")

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = Request(self.path, {name.lower(): value for name, value in self.headers.items()}, body)
        self.server.requests.append(request)
        if stream := reply_to(self.path.partition("?")[0], body.get("model"), self.server.next_call(request)):
            return self._send(200, stream, "text/event-stream")
        self._send(404, "{}")

    def _send(self, status, text, content_type="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def reply_to(path, model, call):
    """The events, in the API that the path belongs to."""
    api = {"messages": _messages, "responses": _responses, "completions": _chat}.get(path.rpartition("/")[2])
    return api and "".join(api(model, call))


def _event(name, **fields):
    return f"event: {name}\ndata: {json.dumps({'type': name, **fields})}\n\n"


def _messages(model, call):
    if call:
        block = {"type": "tool_use", "id": call[0], "name": call[1], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": call[2]}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": FINAL}
    message = {"id": f"msg_{call and call[0]}", "type": "message", "role": "assistant", "model": model}
    yield _event("message_start", message=message | {"content": [], "usage": USAGE})
    yield _event("content_block_start", index=0, content_block=block)
    yield _event("content_block_delta", index=0, delta=delta)
    yield _event("content_block_stop", index=0)
    yield _event("message_delta", delta={"stop_reason": "tool_use" if call else "end_turn"}, usage=USAGE)
    yield _event("message_stop")


def _responses(model, call):
    response = {"id": "resp_1", "object": "response", "created_at": 1, "model": model, "output": []}
    yield _event("response.created", sequence_number=0, response=response | {"status": "in_progress"})
    if call:
        item = {"type": "function_call", "id": f"fc_{call[0]}", "call_id": call[0], "name": call[1]}
        start, whole = {"arguments": ""}, {"arguments": call[2]}
        kind, delta = "function_call_arguments", call[2]
    else:
        item = {"type": "message", "id": "msg_1", "role": "assistant"}
        start, whole = (
            {"content": []},
            {"content": [{"type": "output_text", "text": FINAL, "annotations": []}]},
        )
        kind, delta = "output_text", FINAL
    done = item | whole | {"status": "completed"}
    where = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    yield _event("response.output_item.added", sequence_number=1, output_index=0, item=item | start)
    yield _event(f"response.{kind}.delta", sequence_number=2, delta=delta, **where)
    yield _event("response.output_item.done", sequence_number=3, output_index=0, item=done)
    ending = {"status": "completed", "output": [done], "usage": USAGE | {"total_tokens": 15}}
    yield _event("response.completed", sequence_number=4, response=response | ending)


def _chat(model, call):
    delta = {"role": "assistant", "content": FINAL}
    if call:
        function = {"name": call[1], "arguments": call[2]}
        tool_call = {"index": 0, "id": call[0], "type": "function", "function": function}
        delta = {"role": "assistant", "tool_calls": [tool_call]}
    chunk = {"id": "chat_1", "object": "chat.completion.chunk", "created": 1, "model": model}
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    last = {"index": 0, "delta": {}, "finish_reason": "tool_calls" if call else "stop"}
    first = {"index": 0, "delta": delta, "finish_reason": None}
    yield f"data: {json.dumps(chunk | {'choices': [first]})}\n\n"
    yield f"data: {json.dumps(chunk | {'choices': [last], 'usage': usage})}\n\n"
    yield "data: [DONE]\n\n"


if __name__ == "__main__":
    server = ModelServer(sys.argv[2:], ("127.0.0.1", int(sys.argv[1])))
    print("listening", flush=True)
    server.serve_forever()
