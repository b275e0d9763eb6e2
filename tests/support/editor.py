"""Editors for tests: one built on the protocol's own library, and one that shows each message as it is."""

import asyncio
import contextlib
import json
import os
import subprocess
from pathlib import Path

import acp
from acp import schema

from sandbox.core.linux.polling import is_readable
from tests.support.host import PATIENCE

ABILITIES = schema.ClientCapabilities(
    fs=schema.FileSystemCapabilities(read_text_file=True, write_text_file=True),
    terminal=True,
    auth=schema.AuthCapabilities(terminal=True),
    field_meta={"terminal-auth": True},
)


class ObligingEditor:
    """Does all that an agent asks of it. `decide` picks an option's id for each of the sandbox's prompts."""

    def __init__(self, decide=None):
        self.decide = decide
        self.updates, self.prompts, self.obliged = [], [], []

    @property
    def text(self):
        return "".join(
            each.content.text for each in self.updates if each.session_update == "agent_message_chunk"
        )

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)

    async def request_permission(self, session_id, tool_call, options, **_):
        self.prompts.append(tool_call.title)
        is_ours = (tool_call.title or "").startswith("sandbox:")
        yes = next(each.option_id for each in options if each.kind == "allow_once")
        chosen = self.decide(tool_call.title) if is_ours else yes
        return schema.RequestPermissionResponse(
            outcome=schema.AllowedOutcome(outcome="selected", option_id=chosen)
        )

    async def read_text_file(self, session_id, path, **_):
        self.obliged.append("read")
        return schema.ReadTextFileResponse(content=Path(path).read_text())

    async def write_text_file(self, session_id, path, content, **_):
        self.obliged.append("write")
        Path(path).write_text(content)

    async def create_terminal(self, session_id, command, args=None, **_):
        self.obliged.append("run")
        subprocess.run([command, *(args or ())], check=True)
        return schema.CreateTerminalResponse(terminal_id="t")

    async def ext_method(self, method, params):
        self.obliged.append("extension")
        return {}

    def converse(self, host, argv, prompt):
        """One turn with the agent that `argv` starts. Then it closes its end, and waits."""
        asyncio.run(asyncio.wait_for(self._converse(host, argv, prompt), PATIENCE))

    async def _converse(self, host, argv, prompt):
        with open(host.root / "editor.log", "w") as log:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log, "limit": 1 << 24}
            process = await asyncio.create_subprocess_exec(*argv, env=host.env, cwd=host.project, **pipes)
        agent = acp.connect_to_agent(self, process.stdin, process.stdout)
        try:
            self.greeting = await agent.initialize(protocol_version=1, client_capabilities=ABILITIES)
            opened = await agent.new_session(cwd=str(host.project), mcp_servers=[])
            words = schema.TextContentBlock(type="text", text=prompt)
            turn = await agent.prompt(session_id=opened.session_id, prompt=[words])
            assert turn.stop_reason == "end_turn"
            process.stdin.close()
            await process.wait()
        finally:
            await agent.close()
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.wait()


def rpc(**members):
    return json.dumps({"jsonrpc": "2.0", **members})


class PlainEditor:
    """Around a process on pipes. Whatever comes on its standard output must be a message."""

    def __init__(self, process):
        self.process = process
        self.heard = []
        self._unread, self._rest = [], b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()

    def send(self, **members):
        self.process.stdin.write(rpc(**members) + "\n")
        self.process.stdin.flush()

    def expect(self, **wanted):
        """The first message with these members that no earlier call has returned."""
        while not (found := [each for each in self._unread if wanted.items() <= each.items()]):
            assert is_readable(self.process.stdout, PATIENCE), f"no {wanted} after {self.heard}"
            data = os.read(self.process.stdout.fileno(), 1 << 16)
            assert data, f"it ended before {wanted}: {self.process.stderr.read()}"
            *lines, self._rest = (self._rest + data).split(b"\n")
            self._unread += map(json.loads, lines)
            self.heard += map(json.loads, lines)
        self._unread.remove(found[0])
        return found[0]

    def close(self):
        """Returns what came on standard error."""
        output, errors = self.process.communicate(timeout=PATIENCE)
        self.heard += map(json.loads, (self._rest.decode() + output).splitlines())
        return errors
