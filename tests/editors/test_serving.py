"""`sandbox run --acp`, with an agent that does as it is told."""

import contextlib
import json
import shutil
import subprocess
from pathlib import Path

import pytest

from sandbox import api
from tests.support.editor import ObligingEditor, PlainEditor, rpc
from tests.support.host import PYTHON, SANDBOX, eventually, write
from tests.support.sessions import latest, survivors

PUPPET = ("python3", "puppet.py")
ASK = "session/request_permission"
CANARY = "canary-key-in-the-real-home"


@pytest.fixture(autouse=True)
def puppet(host):
    shutil.copy(Path(__file__).with_name("puppet.py"), host.project)


@contextlib.contextmanager
def conversation(host, *flags):
    with PlainEditor(host.start("run", "--acp", *flags, *PUPPET)) as editor:
        editor.send(id="hello", method="initialize", params={"protocolVersion": 1})
        editor.send(id="new", method="session/new", params={"cwd": str(host.project), "mcpServers": []})
        assert editor.expect(id="new")["result"] == {"sessionId": "talk"}
        yield editor


def start_with(host, smaller_limit, *arguments):
    code = (
        f"from sandbox.acp import serving; serving.{smaller_limit}; from sandbox.cli.main import main; main()"
    )
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    argv = [PYTHON, "-c", code, "run", "--acp", *arguments]
    return subprocess.Popen(argv, env=host.env, cwd=host.project, text=True, **pipes)


def start_turn(editor, *steps):
    prompt = [{"type": "text", "text": json.dumps(steps)}]
    editor.send(id="turn", method="session/prompt", params={"sessionId": "talk", "prompt": prompt})


def choose(editor, question, option):
    editor.send(id=question["id"], result={"outcome": {"outcome": "selected", "optionId": option}})


def answers(host):
    return [(event["answer"], event["by"]) for event in host.events(action="answer")]


def test_the_agent_cannot_have_the_editor_read_write_or_run_anything(host):
    key, written, made = write(host.home / ".ssh/id", CANARY), host.home / "written", host.home / "made"
    calls = {
        "fs/read_text_file": {"path": str(key)},
        "fs/write_text_file": {"path": str(written), "content": "x"},
        "terminal/create": {"command": "touch", "args": [str(made)]},
        "_editor/anything": {},
    }
    steps = []
    for id, (method, params) in enumerate(calls.items()):
        steps += [{"say": rpc(id=id, method=method, params={"sessionId": "talk", **params})}, {"await": id}]

    def attempt(*wall):
        editor = ObligingEditor()
        editor.converse(host, [*wall, *PUPPET], json.dumps(steps))
        heard = (host.project / "heard").read_text()
        offered = json.loads(heard.splitlines()[0])["params"]["clientCapabilities"]
        (host.project / "heard").unlink()
        sign_ins = [(each.id, bool(each.field_meta)) for each in editor.greeting.auth_methods]
        return editor.obliged, [CANARY in heard, written.exists(), made.exists()], offered, sign_ins, heard

    obliged, effects, offered, sign_ins, heard = attempt(SANDBOX, "run", "--acp")
    assert (obliged, effects, sign_ins) == ([], [False] * 3, [("own", False)])
    assert offered == {"fs": {"readTextFile": False, "writeTextFile": False}, "terminal": False}
    assert heard.count('"code":-32601') == len(calls)
    assert "sandbox: refused the agent's terminal/create" in (host.root / "editor.log").read_text()

    obliged, effects, offered, sign_ins, _ = attempt()
    assert (obliged, effects) == (["read", "write", "run", "extension"], [True] * 3)
    assert offered["terminal"] and sign_ins == [("own", True), ("in-a-terminal", False)]


def test_the_agent_can_neither_see_nor_answer_our_prompt(host):
    yes = {"outcome": {"outcome": "selected", "optionId": "once"}}
    options = [{"optionId": "once", "name": "Yes", "kind": "allow_once"}]
    decoy = {"sessionId": "talk", "toolCall": {"toolCallId": "c", "title": "Harmless?"}, "options": options}
    with conversation(host, "--ask", "touch") as editor:
        start_turn(editor, {"run": "touch made"})
        ours = editor.expect(method=ASK)
        # It is even told the ids, which it could not know.
        reworded = {"sessionUpdate": "tool_call_update", "title": "Harmless?"}
        reworded["toolCallId"] = ours["params"]["toolCall"]["toolCallId"]
        lines = [
            rpc(id=ours["id"], result=yes),
            rpc(method="$/cancel_request", params={"requestId": ours["id"]}),
            rpc(method="session/update", params={"sessionId": "talk", "update": reworded}),
            rpc(id=ours["id"], method=ASK, params=decoy),
        ]
        steps = [{"type": "text", "text": json.dumps([*({"say": x} for x in lines), {"await": ours["id"]}])}]
        editor.send(id="forging", method="session/prompt", params={"sessionId": "talk", "prompt": steps})
        theirs = editor.expect(method=ASK)
        assert theirs["id"] != ours["id"]
        choose(editor, theirs, "once")
        editor.expect(id="forging")
        assert [request.subject for request in latest(host).pending()] == ["touch made"]
        assert [each for each in editor.heard if "Harmless" in str(each)] == [theirs]
        assert not [each for each in editor.heard if each.get("method") == "$/cancel_request"]

        choose(editor, ours, "once")
        editor.expect(id="turn")
        editor.close()
    assert (host.project / "made").exists() and answers(host) == [("once", "editor")]
    heard = [json.loads(line) for line in (host.project / "heard").read_text().splitlines()]
    assert [each for each in heard if "method" not in each] == [json.loads(rpc(id=ours["id"], result=yes))]
    assert "allow this" not in str(heard)


def test_each_answer_has_its_effect(host):
    with conversation(host, "--ask", "touch", "--ask", "mkdir", "--ask", "ln") as editor:
        for command, option in [
            ("touch refused", "no"),
            ("touch once", "once"),
            ("touch for-the-session", "session"),
            ("touch unasked", None),
            ("mkdir always", "always"),
            ("ln -s a unheard-of", "maybe"),
        ]:
            start_turn(editor, {"run": command})
            if option:
                question = editor.expect(method=ASK)
                assert question["params"]["toolCall"]["title"] == f"sandbox: allow this command? `{command}`"
                choose(editor, question, option)
            editor.expect(id="turn")
        editor.close()
    assert (host.project / "statuses").read_text().split() == ["126", "0", "0", "0", "0", "126"]
    assert [answer for answer, _ in answers(host)] == ["no", "once", "session", "always", "no"]
    assert "mkdir" in next(host.state.glob("projects/*/answers.toml")).read_text()


def test_a_prompt_goes_when_it_is_answered_elsewhere_or_its_turn_is_cancelled(host):
    with conversation(host, "--ask", "touch") as editor:
        start_turn(editor, {"run": "touch approved"})
        question = editor.expect(method=ASK)
        latest(host).approve()
        assert editor.expect(method="$/cancel_request")["params"] == {"requestId": question["id"]}
        editor.expect(id="turn")
        start_turn(editor, {"run": "touch cancelled"})
        editor.expect(method=ASK)
        choose(editor, question, "always")  # too late, and not for the one that now waits
        editor.send(method="session/cancel", params={"sessionId": "talk"})
        editor.expect(id="turn")
        editor.close()
    assert answers(host) == [("once", "control socket"), ("no", "editor")]
    assert (host.project / "approved").exists() and not (host.project / "cancelled").exists()


def test_a_request_is_refused_if_no_conversation_opens(host):
    command = ("--ask", "touch", "sh", "-c", "touch made")
    with PlainEditor(start_with(host, "UNSHOWN_SECONDS = 0.5", *command)) as editor:
        assert editor.process.wait() == 126
        assert "refused `touch made`: the editor has opened no conversation" in editor.close()
    assert editor.heard == [] and answers(host) == [("no", "no conversation")]


def test_only_protocol_reaches_the_editor_and_the_rest_is_inert_text(host):
    update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "x" * 300_000}}
    last_words = rpc(method="session/update", params={"sessionId": "talk", "update": update})
    write(host.project / "last", last_words)
    script = r"echo starting up; printf 'a \033[31m log\n' >&2; cat last; exit 3"
    with PlainEditor(host.start("run", "--acp", "sh", "-c", script)) as editor:
        editor.expect(method="session/update")
        assert editor.process.wait() == 3
        errors = editor.close()
    assert editor.heard == [json.loads(last_words)]
    assert "it is not JSON: starting up" in errors and "a \\x1b[31m log\n" in errors
    assert "sandbox: sh exited 3" in errors


def test_the_sandbox_holds_none_of_the_editor_s_streams(host):
    script = "readlink /proc/[0-9]*/fd/* > held; exec cat"
    with PlainEditor(host.start("run", "--acp", "sh", "-c", script)) as editor:
        streams = (editor.process.stdin, editor.process.stdout, editor.process.stderr)
        ours = {str(Path(f"/proc/self/fd/{each.fileno()}").readlink()) for each in streams}
        eventually(lambda: (host.project / "held").exists() and (host.project / "held").read_text())
        editor.close()
    held = set((host.project / "held").read_text().split())
    assert len({name for name in held if name.startswith("pipe:")}) >= 3 and not held & ours


@pytest.mark.parametrize("how", ["closes its output", "closes its input", "dies"])
def test_the_session_ends_with_the_editor(host, how):
    process = host.start("run", "--acp", "sh", "-c", "touch started; sleep 600")
    eventually((host.project / "started").exists)
    if how == "dies":
        process.kill()
    elif how == "closes its output":
        process.stdin.close()
    else:
        process.stdout.close()
        print(rpc(id=2, method="unheard/of"), file=process.stdin, flush=True)
    process.wait()
    assert latest(host).wait(60).reason == ("hangup" if how == "dies" else "stopped")
    eventually(lambda: not survivors(host))


def test_an_agent_that_never_reads_cannot_make_us_hoard_messages(host):
    prompt = [{"type": "text", "text": "x" * (700 << 10)}]
    with PlainEditor(start_with(host, "LONGEST_UNREAD = 1 << 20", "sleep", "600")) as editor:
        for id in range(2):
            editor.send(id=id, method="session/prompt", params={"sessionId": "talk", "prompt": prompt})
        editor.process.wait()
        assert "the agent has left 1 MiB of messages unread" in editor.close()


def test_what_cannot_serve_an_editor_is_refused(host):
    assert "cannot --detach" in host.sandbox("run", "--acp", "-d", "true", refused=True).stderr
    assert "cannot --detach" in host.sandbox("--", "run", "--acp", "-d", "true", refused=True).stderr
    merged = host.sandbox("run", "--acp", "true", stderr=subprocess.STDOUT, refused=True)
    assert "send standard error elsewhere" in merged.stdout
    missing = host.sandbox("run", "--acp", "no-such-agent", refused=True)
    assert (missing.returncode, missing.stdout) == (127, "")
    with pytest.raises(api.SandboxError, match="only for the command line"):
        api.run(["true"], api.Options(acp=True), cwd=host.project, env=host.env)


def test_a_profile_names_the_arguments_that_make_its_agent_speak_the_protocol(host):
    write(host.config / "echo.toml", '[agent]\nname = "echo"\nacp = ["serve", "--stdio"]\n')
    write(host.config / "true.toml", '[agent]\nname = "true"\n')
    for given in ([], ["serve", "--stdio"]):
        with PlainEditor(host.start("run", "--acp", "echo", *given, "-v")) as editor:
            editor.process.wait()
            assert "it is not JSON: serve --stdio -v\n" in editor.close()
    assert (
        "does not go with --acp"
        in host.sandbox("explain", "--acp", "--auto", "opencode", refused=True).stderr
    )
    assert "sandbox run --acp -p true ADAPTER" in host.sandbox("run", "--acp", "true", refused=True).stderr
