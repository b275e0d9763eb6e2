"""One of our own requests, as an editor's permission prompt. No I/O."""

import os

from sandbox.acp.allowed import OUR_TOOL_CALLS
from sandbox.acp.markdown import as_code
from sandbox.acp.wire import JsonObject, RpcResponse
from sandbox.core.ipc.events import Reply
from sandbox.core.ipc.requests import Request
from sandbox.core.text import printable, shorten

# An editor that has one button for each kind takes the first, so the narrower yes comes first.
_OPTIONS: dict[Reply, tuple[str, str]] = {
    "once": ("Once", "allow_once"),
    "session": ("This session", "allow_always"),
    "always": ("Always for this project", "allow_always"),
    "no": ("No", "reject_once"),
}


class PermissionPrompt:
    def __init__(self, request: Request, conversation: str) -> None:
        self.request = request
        self.conversation = conversation
        # An editor may keep the conversations of earlier launches, whose requests had the same numbers.
        self._tool_call_id = f"{OUR_TOOL_CALLS}{request.number}-{os.urandom(8).hex()}"
        self._subject = as_code(shorten(printable(request.subject), 200))
        self._offered = [reply for reply in _OPTIONS if request.effect_of(reply) == reply]

    def announcement(self) -> JsonObject:
        return {"sessionId": self.conversation, "update": {"sessionUpdate": "tool_call", **self._tool_call()}}

    def question(self) -> JsonObject:
        options = [
            {"optionId": reply, "name": _OPTIONS[reply][0], "kind": _OPTIONS[reply][1]}
            for reply in self._offered
        ]
        return {"sessionId": self.conversation, "toolCall": self._tool_call(), "options": options}

    def reply_in(self, response: RpcResponse) -> Reply:
        """Whatever is not a choice that we offered is a no."""
        match response.result:
            case {"outcome": {"outcome": "selected", "optionId": chosen}}:
                return next((reply for reply in self._offered if reply == chosen), "no")
        return "no"

    def conclusion(self, outcome: str, has_failed: bool) -> JsonObject:
        update = {
            "sessionUpdate": "tool_call_update",
            "toolCallId": self._tool_call_id,
            "title": f"sandbox: {self._subject}: {printable(outcome)}",
            "status": "failed" if has_failed else "completed",
        }
        return {"sessionId": self.conversation, "update": update}

    def _tool_call(self) -> JsonObject:
        request = self.request
        lines = [
            request.subject,
            *(f"  {line}" for line in request.content),
            *(f"{name:<8}{text}" for name, text in request.details().items()),
        ]
        text = as_code("\n".join(map(printable, lines)), is_block=True)
        return {
            "toolCallId": self._tool_call_id,
            "title": f"sandbox: allow this {request.kind}? {self._subject}",
            "kind": "other",  # an editor may be set to approve every `read` or `execute` by itself
            "status": "pending",
            "content": [{"type": "content", "content": {"type": "text", "text": text}}],
        }
