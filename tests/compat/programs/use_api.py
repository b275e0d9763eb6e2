"""A program written against the released API. It runs in a project, and calls everything that is public."""

import asyncio
import signal
import subprocess
import sys
from pathlib import Path

from sandbox import api
from sandbox.text import printable

ASK_TOUCH = api.Options(ask=["touch"])
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def raised(kind, function, *arguments):
    try:
        function(*arguments)
    except kind as error:
        return error
    raise AssertionError(f"no {kind.__name__} from {function}")


def run_to_the_end():
    seen = []

    def decide(request: api.Request) -> api.Reply:
        seen.append(request)
        return "once" if request.subject == "/usr/bin/touch yes" else "no"

    options = ASK_TOUCH._replace(name="job", timeout="10m", env=["WORD=hello"])
    script = "/usr/bin/touch yes; /usr/bin/touch no; cat; echo $WORD >&2; exit 3"
    result = api.run(["sh", "-c", script], options, cwd=Path.cwd(), input=b"text", on_request=decide)
    session, ending, stdout, stderr = result
    assert isinstance(result, api.Result) and isinstance(session, api.Session)
    assert (result.status, stdout) == (3, b"text") and stderr.endswith(b"hello\n")
    status, reason, message, summary = ending
    assert (status, reason, message) == (3, "exited", None) and session.id in summary
    assert session.poll() == ending == api.Ending(3, "exited", None, summary)

    number, kind, subject, rule, source, grant, program, pid, waiting = seen[0]
    assert (number, kind, subject, rule, grant, waiting) == (
        1,
        "command",
        "/usr/bin/touch yes",
        "touch",
        "touch",
        1,
    )
    assert "--ask" in source and program.endswith("sh") and pid > 0
    assert (
        seen[0].brief == "`/usr/bin/touch yes`"
        and "rule" in seen[0].details()
        and seen[0].effect_of("no") == "no"
    )

    found = api.find("job")
    assert found.id == api.find().id == api.find(session.id[:6], cwd=".").id == session.id
    info = found.info()
    assert (info.name, info.project, info.command[0], info.status) == ("job", str(Path.cwd()), "sh", 3)
    assert found.state() == "ended" and found.wait().status == 3
    assert [change["path"] for change in found.report()["changes"]] == ["yes"]
    events = list(found.events())
    assert all(type(event) is dict for event in events) and len(events) == info.events
    assert list(found.events(2)) == list(found.events(after=2, follow=True)) == events[2:]


def steer_a_session():
    def send(line):
        session.stdin.write(f"{line}; echo $?\n".encode())
        session.stdin.flush()

    with api.start(
        ["sh"], api.Options(ask=["touch", "mkdir"], net="allowlist"), ask=True, **PIPES
    ) as session:
        assert (session.state(), session.poll(), session.notes) == ("running", None, [])
        assert api.find(prefer_running=True).id == session.id and not session.stderr.closed
        raised(TimeoutError, session.wait, 0)
        requests = session.requests()
        for name, answer, status in (
            ("a", lambda request: session.approve(), b"0\n"),
            ("b", lambda request: session.reject(request.number), b"126\n"),
            ("c", lambda request: session.answer(request.number, "once", by="a program"), b"0\n"),
            ("d", lambda request: session.approve(request.number, scope="session"), b"0\n"),
        ):
            send(f"/usr/bin/touch {name}")
            request = next(requests)
            assert session.pending() == [request] and answer(request).subject == f"/usr/bin/touch {name}"
            assert session.stdout.readline() == status
        send("/usr/bin/mkdir e")
        next(requests)
        session.grant(commands=["mkdir"], hosts=["a.test"])
        assert session.stdout.readline() == b"0\n"
        session.revoke(hosts=["a.test"], commands=["touch"])
        session.send_signal(signal.SIGKILL)
        assert session.wait(60).status == 137
    assert sorted(path.name for path in Path.cwd().iterdir()) == ["a", "c", "d", "e"]
    assert {event["subject"] for event in session.events() if event["action"] == "revoke"} == {
        "a.test",
        "touch",
    }
    assert "a program" in [event.get("by") for event in session.events()]
    assert api.start(["sleep", "600"]).stop().reason == "stopped"


def use_asyncio():
    async def main():
        assert (await api.run_async(["cat"], input=b"text")).stdout == b"text"
        session = await asyncio.to_thread(api.start, ["sh", "-c", "touch x"], ASK_TOUCH, ask=True)
        async for request in session.requests_async():
            session.approve(request.number)
        assert (await session.wait_async()).status == 0
        assert [event async for event in session.events_async()] == list(session.events())

    asyncio.run(main())


def be_refused():
    assert raised(api.SandboxError, api.run, ["no-such-command"]).status == 127
    assert raised(api.SandboxError, api.run, ["true"], api.Options(timeout=5)).status == 125
    assert "nobody" in str(raised(api.SandboxError, api.find, "nobody"))
    assert printable("café\x1b[0m\n\udcff\u202e") == "café\\x1b[0m\\n\\xff\\u202e"


globals()[sys.argv[1]]()
print("done")
