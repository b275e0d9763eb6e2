"""The OpenTelemetry plugin, against a collector of our own on loopback."""

import signal
import socket
from contextlib import suppress
from datetime import datetime

import psutil
import pytest

from sandbox import api
from tests.audit.records import rechain
from tests.plugins.collector import Answer, Collector, attributes
from tests.support.host import eventually, write


def latest(host):
    return api.find(cwd=host.project, env=host.env)


def kill_all(processes):
    """Stopped first, so that none can close the record for another."""
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)


def has_all(collector, session):
    return collector.seqs(session.id) == [event["seq"] for event in session.events()]


def test_every_event_reaches_the_collector(host, collector):
    env = {"OTEL_EXPORTER_OTLP_HEADERS": "x-team=made-up", "OTEL_SERVICE_NAME": "agents"}
    script = "for i in $(seq 1500); do : > $i; done; : > \"$(printf 'caf\\351')\"; /bin/rm 1; env"
    result = host.run(script, "-q", "--deny", "rm", "--name", "nightly", env=env, check=True)
    assert "plugin" not in result.stderr and "OTEL" not in result.stdout

    assert {(post.path, post.headers["x-team"]) for post in collector.posts} == {("/v1/logs", "made-up")}
    resource = collector.posts[0].resource
    assert (resource["service.name"], resource["sandbox.session.name"]) == ("agents", "nightly")
    records = [record for post in collector.posts for record in post.records]
    events = host.events()
    assert [attributes(record)["sandbox.seq"] for record in records] == [event["seq"] for event in events]

    (refused,) = (record for record in records if record.severity_text == "WARN")
    assert refused.event_name == "sandbox.process.exec"
    assert attributes(refused)["process.command_args"] == ["/bin/rm", "1"]
    happened = datetime.fromisoformat(events[attributes(refused)["sandbox.seq"] - 1]["time"])
    assert refused.time_unix_nano / 1e9 == pytest.approx(happened.timestamp(), abs=1e-5)
    assert f"{host.project}/caf\\xe9" in {attributes(record).get("file.path") for record in records}


def test_a_refusing_collector_is_reported_and_the_command_is_unharmed(host, collector):
    collector.always(403)
    result = host.run("touch made", check=True)
    count = len(host.events())
    assert f"did not take {count} of {count} events" in result.stderr and (host.project / "made").exists()


def test_without_the_extra_nothing_runs(host, collector):
    shadow = write(host.root / "shadow/opentelemetry/__init__.py", "").parents[1]
    result = host.run("touch ran", env={"PYTHONPATH": str(shadow)}, refused=True)
    assert result.returncode == 125 and "pip install '.[otel]'" in result.stderr
    assert not (host.project / "ran").exists()


def test_the_next_run_sends_what_a_wrong_key_held_back_with_its_own_labels(host, collector):
    collector.always(401)
    assert "HTTP 401" in host.run("true", env={"OTEL_RESOURCE_ATTRIBUTES": "job=a%20b"}, check=True).stderr
    first = latest(host)
    assert len(collector.posts) == 1
    collector.always(200)
    assert "plugin" not in host.run("true", env={"OTEL_RESOURCE_ATTRIBUTES": "job=2,new=1"}).stderr
    assert has_all(collector, first) and has_all(collector, latest(host))
    labels = {post.resource["sandbox.session.id"]: post.resource for post in collector.taken}[first.id]
    assert labels["job"] == "a b" and "new" not in labels
    assert host.sandbox("export", check=True).stdout == "Nothing waits to be sent.\n"


@pytest.mark.parametrize("is_listening", [False, True], ids=["refusing", "silent"])
def test_a_dead_collector_gets_everything_once_it_is_back(host, collector, is_listening):
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        if is_listening:
            dead.listen()
        port = dead.getsockname()[1]
        host.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{port}"
        # If the exit waited for the request's own timeout, the plugin would be killed instead.
        env = {"OTEL_BLRP_EXPORT_TIMEOUT": "", "OTEL_EXPORTER_OTLP_TIMEOUT": "1000"}
        assert "`sandbox export` sends them" in host.run("true", env=env, check=True).stderr
    with Collector(port) as revived:
        host.sandbox("export", check=True)
    assert has_all(revived, latest(host))


def test_a_run_retries_while_its_command_goes_on(host, collector):
    collector.first(Answer(503), Answer(None))
    with host.start("run", "sh", "-c", "read go") as running:
        eventually(lambda: collector.taken)
        assert "plugin" not in running.communicate("go\n")[1]
    assert has_all(collector, latest(host))


def test_the_end_of_a_run_does_not_cut_retry_after_short(host, collector):
    collector.always(429, [("Retry-After", "3600")])
    with host.start("run", "sh", "-c", "read go") as running:
        eventually(lambda: collector.posts)
        assert "HTTP 429" in running.communicate("go\n")[1]
    assert len(collector.posts) == 1


def test_a_run_sends_nothing_that_was_not_meant_for_its_collector(host, collector):
    collector.always(403)
    host.run("true", check=True)
    host.run("true", env={"OTEL_SDK_DISABLED": "true"}, check=True)
    host.run("true", env={"XDG_CONFIG_HOME": str(host.root / "no-plugin")}, check=True)
    with Collector() as other:
        host.run("true", env=other.env, check=True)
    assert {post.resource["sandbox.session.id"] for post in other.posts} == {latest(host).id}
    collector.always(200)
    assert len(api.export(env=host.env)) == 1


def test_a_batch_that_crashes_the_collector_is_narrowed_down_once_others_are_taken(host, collector):
    collector.answer = lambda post: Answer(500 if "/poison" in str(post.records) else 200)
    assert "HTTP 500" in host.run(": > poison; : > after", check=True).stderr
    first = latest(host)
    assert "for good (HTTP 500" in host.run("true", check=True).stderr
    assert collector.seqs(first.id) == [e["seq"] for e in first.events() if "/poison" not in str(e)]


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_the_collectors_head_shows_a_record_that_was_rewritten(host, collector, is_interrupted):
    collector.always(403)
    with host.start("run", "sh", "-c", ": > evidence; read go", unchecked=True) as running:
        eventually(lambda: collector.posts and host.events(action="create"))
        if is_interrupted:
            kill_all(psutil.Process(running.pid).children(recursive=True))
        running.communicate("go\n")
    session = latest(host)
    eventually(lambda: session.state() == ("interrupted" if is_interrupted else "ended"))
    collector.always(200)
    host.sandbox("export", check=True)
    assert has_all(collector, session)
    *_, earlier, head = (event["sandbox.head"] for event in collector.events(session.id))
    host.sandbox("verify", "--head", head, check=True)
    assert "that was its head after event" in host.sandbox("verify", "--head", earlier).stdout

    rechain(session.folder, "evidence", "innocent")
    host.sandbox("verify", check=True)
    assert host.sandbox("verify", "--head", head).returncode == 1


def test_an_address_that_is_none_stops_the_launch(host, collector):
    result = host.run("true", env={"OTEL_EXPORTER_OTLP_ENDPOINT": "127.0.0.1:4318"}, refused=True)
    assert "OTEL_EXPORTER_OTLP_ENDPOINT is not a collector's address" in result.stderr
