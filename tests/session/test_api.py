import asyncio
import contextlib
import gc
import inspect
import os
import signal
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sandbox import api
from tests.support.host import eventually, write
from tests.support.sessions import latest, start, survivors
from tests.support.terminal import Pty

ASK_TOUCH = api.Options(ask=["touch"])


@pytest.fixture
def here(host):
    return {"cwd": host.project, "env": host.env}


def test_run_gives_output_status_events_and_report(here):
    result = api.run(["sh", "-c", "tee copy; echo warning >&2; exit 3"], input=b"text", **here)
    assert (result.status, result.stdout, result.stderr) == (3, b"text", b"warning\n")
    assert result.ending.summary.startswith("sandbox: sh exited 3")
    assert ["tee", "copy"] in [event.get("argv") for event in result.session.events()]
    assert [change["path"] for change in result.session.report()["changes"]] == ["copy"]


@pytest.mark.parametrize(
    ("command", "options", "status"),
    [(["no-such-command"], {}, 127), (["true"], {"timeout": "soon"}, 125), ("ls -l", {}, 125)],
)
def test_a_launch_that_is_refused_raises(here, command, options, status):
    with pytest.raises(api.SandboxError) as raised:
        api.run(command, api.Options(**options), **here)
    assert raised.value.status == status


def test_a_signal_is_sent_or_refused(here):
    with api.start(["sleep", "100"], **here) as session:
        with pytest.raises(api.SandboxError, match="not a signal"):
            session.send_signal(999)
        session.send_signal(signal.SIGTERM)
        assert session.wait().status == 128 + signal.SIGTERM


def test_a_handler_answers_requests(host, here):
    def decide(request):
        return "once" if request.subject == "touch wanted" else "no"

    api.run(["sh", "-c", "touch wanted; touch unwanted"], ASK_TOUCH, on_request=decide, **here)
    assert [path.name for path in host.project.iterdir()] == ["wanted"]


def test_a_handler_that_raises_allows_nothing_and_ends_the_session(host, here):
    with pytest.raises(ZeroDivisionError):
        api.run(["sh", "-c", "touch x"], ASK_TOUCH, on_request=lambda request: 1 / 0, **here)
    assert (latest(host).state(), list(host.project.iterdir())) == ("ended", [])


def test_a_session_lives_after_its_thread_has_ended_and_its_object_is_dropped(host, here):
    script = "until test -e go; do sleep 0.05; done; exit 6"
    with ThreadPoolExecutor(1) as thread:
        session_id = thread.submit(lambda: api.start(["sh", "-c", script], **here).id).result()
    gc.collect()
    session = api.find(session_id, **here)
    with pytest.raises(TimeoutError):
        session.wait(0.3)
    write(host.project / "go", "")
    assert session.wait().status == 6


def test_runs_from_several_threads_do_not_mix(here):
    with ThreadPoolExecutor(4) as threads:
        results = threads.map(lambda n: api.run(["cat"], input=b"%d" % n, **here).stdout, range(4))
    assert list(results) == [b"0", b"1", b"2", b"3"]


def test_events_are_followed_as_they_happen(host):
    with start(host, "cat") as session:
        actions = []
        for event in session.events(follow=True):
            actions.append(event["action"])
            if event.get("argv") == ["cat"]:
                session.stdin.close()
    assert (actions[0], actions[-1]) == ("start", "end")


def test_from_asyncio(host, here):
    async def answer(session):
        async for request in session.requests_async():
            session.approve(request.number)

    async def actions(session):
        return [event["action"] async for event in session.events_async()]

    async def main():
        session = await asyncio.to_thread(api.start, ["sh", "-c", "touch x"], ASK_TOUCH, ask=True, **here)
        other = api.run_async(["echo", "hello"], **here)
        return await asyncio.gather(answer(session), actions(session), session.wait_async(), other)

    _, seen, ending, other = asyncio.run(main())
    assert ({"ask", "answer", "end"} <= set(seen), ending.status, other.stdout) == (True, 0, b"hello\n")


@pytest.mark.parametrize("delay", [0, 1])
def test_cancelling_run_async_stops_the_session(host, here, delay):
    async def main():
        task = asyncio.create_task(api.run_async(["sleep", "600"], **here))
        await asyncio.sleep(delay)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(main())
    assert latest(host).info().reason == "stopped"


def test_the_supervisor_imports_nothing_from_the_project(host, here, monkeypatch):
    for name in ("json.py", "sitecustomize.py", "sandbox/__init__.py"):
        write(host.project / name, f"open({str(host.root / 'imported')!r}, 'w')")
    monkeypatch.chdir(host.project)
    monkeypatch.syspath_prepend(host.project)
    host.env["PYTHONPATH"] = f".:{host.project}"
    assert api.run(["true"], **here).status == 0
    assert not (host.root / "imported").exists()
    host.outside(sys.executable, "-c", "pass")
    assert (host.root / "imported").exists()


def test_a_session_ends_with_its_program_and_never_holds_that_programs_terminal(host):
    program = """
        from sandbox import api
        api.start(["sh", "-c", "test -t 1 || test -t 2 || echo piped; sleep 600"])
        input()
    """
    with Pty(host, sys.executable, "-c", textwrap.dedent(program)) as terminal:
        terminal.expect("piped")
        terminal.type("\r")
        assert terminal.wait() == 0
    assert latest(host).wait(60).reason == "hangup"
    eventually(lambda: not survivors(host))


@pytest.mark.parametrize(
    ("field", "value"),
    [("timeout", 5), ("memory", 10**9), ("max_processes", "5"), ("env", {"A": "b"}), ("publish", ["80"])],
)
def test_an_option_of_the_wrong_type_is_named(here, field, value):
    with pytest.raises(api.SandboxError, match=f"Options.{field} takes"):
        api.run(["true"], api.Options(**{field: value}), **here)


def test_run_and_run_async_take_the_same_arguments():
    assert inspect.signature(api.run) == inspect.signature(api.run_async)


def test_stop_waits_for_the_socket_of_a_session_that_is_starting(host):
    session = start(host, "sleep 5")
    control = Path(session.folder.path, "control")
    threading.Timer(0.3, control.rename(f"{control}.later").rename, [control]).start()
    assert session.stop().reason == "stopped"


def test_output_reaches_a_slow_terminal_before_wait_returns(host):
    program = "from sandbox import api; api.start(['seq', '11000']).wait()"
    with Pty(host, sys.executable, "-c", program) as terminal:
        latest(host).wait(60)
        with contextlib.suppress(subprocess.TimeoutExpired):
            terminal.process.wait(1)
        assert terminal.wait() == 0
    assert terminal.output.endswith(b"\n11000\r\n")


def test_a_terminal_is_refused_as_input(host, here):
    master, slave = os.openpty()
    with open(master), open(slave), pytest.raises(api.SandboxError, match="gives no terminal"):
        api.start(["touch", "ran"], stdin=slave, **here)
    assert list(host.project.iterdir()) == []
