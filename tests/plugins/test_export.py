"""`sandbox export` and its cursor, on made-up sessions."""

import json
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from pathlib import Path

import pytest
import trustme
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse

from sandbox import api
from sandbox.core.policy.model import HistorySettings
from sandbox.export import on_demand
from sandbox.export.cursor import CursorFile, ExportCursor
from sandbox.export.failures import UnavailableError
from sandbox.export.settings import OtelSettings
from sandbox.session import history
from tests.audit.records import Recording, rechain, with_writes
from tests.plugins.collector import Answer, Collector

DAY = 86400


@pytest.fixture
def waits(monkeypatch):
    """What the API's export would have slept."""
    slept = []
    monkeypatch.setattr(on_demand, "sleep", slept.append)
    monkeypatch.setattr(on_demand, "monotonic", lambda: sum(slept))
    return slept


def cursor_of(host, recording):
    return CursorFile(recording.folder, OtelSettings(host.env).endpoint().key)


def owed(host, writes=2, **options):
    """As a run with the plugin leaves it when the collector is down. It has `writes` + 3 events."""
    recording = with_writes(host, writes, **options)
    cursor_of(host, recording).save(ExportCursor(OtelSettings(host.env).endpoint().name))
    return recording


def export(host, *arguments, env=None, **options):
    return api.export(*arguments, env=host.env | (env or {}), **options)


def up_to(last):
    return list(range(1, last + 1))


def test_only_what_is_owed_is_sent_unless_a_session_is_named(host, collector):
    unasked, newer, older = with_writes(host, 1), owed(host, age=10), owed(host, 600, age=20)
    results = json.loads(host.sandbox("export", "--json", check=True).stdout)
    assert [(each["session"], each["sent"], each["unsent"]) for each in results] == [
        (older.id, 603, 0),
        (newer.id, 5, 0),
    ]
    assert (collector.seqs(older.id), collector.seqs(unasked.id)) == (up_to(603), [])
    assert "sent 4 events to http://127.0.0.1" in host.sandbox("export", unasked.id, check=True).stdout
    assert "sent 0 events" in host.sandbox("export", unasked.id, check=True).stdout
    assert "no session 'absent'" in host.sandbox("export", "absent", refused=True).stderr


def test_a_failure_names_the_collector(host, collector):
    collector.first(Answer(401))
    result = host.sandbox("export", with_writes(host, 1).id)
    assert result.returncode == 1 and "sent 0 events to http://127.0.0.1" in result.stdout


def test_a_named_session_that_could_not_be_sent_is_owed_from_then_on(host, collector):
    recording = with_writes(host, 1)
    collector.first(Answer(401))
    assert export(host, recording.id)[0]["unsent"] == 4
    assert [(each["session"], each["sent"]) for each in export(host)] == [(recording.id, 4)]


@pytest.mark.parametrize("status", [429, 502, 503, 504, None])
def test_a_passing_failure_is_retried_with_backoff(host, collector, waits, status):
    recording = owed(host)
    collector.first(*[Answer(status)] * 3)
    assert export(host)[0]["error"] is None and collector.seqs(recording.id) == up_to(5)
    assert len(waits) == 3 and waits == sorted(waits)


def test_backoff_has_jitter_and_a_ceiling():
    delays = {UnavailableError("").delay(10_000) for _ in range(20)}
    assert len(delays) > 1 and all(15 <= delay <= 30 for delay in delays)


def test_retry_after_is_obeyed(host, collector, waits):
    owed(host)
    collector.first(Answer(429, [("Retry-After", "soon")]), Answer(429, [("Retry-After", "17")]))
    assert export(host)[0]["sent"] == 5 and waits[0] <= 0.5 and waits[1] == 17
    owed(host)
    collector.first(Answer(503, [("Retry-After", formatdate(time.time() + DAY, usegmt=True))]))
    assert export(host)[0]["unsent"] == 5 and len(waits) == 2


@pytest.mark.parametrize("status", [301, 307, 401, 403, 404, 408, 500, 501])
def test_other_failures_are_not_retried_and_lose_nothing(host, collector, status):
    recording = owed(host, 600)
    refusal = Answer(status, [("Location", "/other")], Status(message="no\x1b[2J").SerializeToString())
    collector.first(Answer(), refusal)
    result = host.sandbox("export")
    assert (result.returncode, len(collector.posts)) == (1, 2)
    assert f"91 still to send: HTTP {status}" in result.stdout and "no\\x1b[2J" in result.stdout
    host.sandbox("export", check=True)
    assert collector.seqs(recording.id) == up_to(603)


def test_a_web_page_is_not_taken_for_a_receipt(host, collector):
    owed(host)
    collector.always(200, [("Content-Type", "text/html")], b"<p>Sign in")
    assert export(host)[0]["unsent"] == 5


@pytest.mark.parametrize("status", [400, 413])
def test_a_bad_event_costs_only_itself(host, collector, status):
    recording = owed(host, 600)
    collector.answer = lambda post: Answer(status if 77 in post.seqs else 200)
    (result,) = export(host)
    assert (result["sent"], result["refused"]) == (602, 1) and str(status) in result["error"]
    assert collector.seqs(recording.id) == [seq for seq in up_to(603) if seq != 77]
    assert len({tuple(post.seqs) for post in collector.posts}) == len(collector.posts)


def test_a_collector_that_refuses_all_data_is_not_flooded_and_can_have_it_again(host, collector):
    recording = owed(host, 2000)
    collector.always(400)
    assert export(host)[0]["refused"] == 2003 and len(collector.posts) < 60
    collector.always(200)
    assert "2,003 refused (--again" in host.sandbox("export", check=True).stdout and not collector.taken
    host.sandbox("export", "--again", check=True)
    assert collector.seqs(recording.id) == up_to(2003) and export(host) == []


@pytest.mark.parametrize("rejected", [0, 2])
def test_partial_success_is_reported_and_not_retried(host, collector, rejected):
    owed(host)
    partial = {"rejected_log_records": rejected, "error_message": "too old"}
    collector.always(200, [], ExportLogsServiceResponse(partial_success=partial).SerializeToString())
    result = host.sandbox("export")
    assert "too old" in result.stdout and result.returncode == bool(rejected)
    assert [each["refused"] for each in export(host)] == [2] * bool(rejected) and len(collector.posts) == 1


def test_exporters_at_once_send_each_event_once(host, collector):
    recording = owed(host, 3000)
    with ThreadPoolExecutor(3) as threads:
        results = [threads.submit(export, host, recording.id) for _ in range(3)]
    assert sum(each.result()[0]["sent"] for each in results) == 3003
    assert collector.seqs(recording.id) == up_to(3003)


def test_a_killed_exporter_passes_over_nothing(host, collector):
    recording, has_hung, killed = owed(host, 600), threading.Event(), threading.Event()

    def answer(post):
        if post.seqs[0] > 1 and not killed.is_set():
            has_hung.set()
            killed.wait()
            return Answer(None)
        return Answer()

    collector.answer = answer
    with host.start("export", env={"OTEL_EXPORTER_OTLP_TIMEOUT": "1000"}) as exporter:
        has_hung.wait()
        exporter.kill()
    killed.set()
    assert export(host)[0]["sent"] == 91 and collector.seqs(recording.id) == up_to(603)


def test_another_collector_gets_a_session_only_when_asked(host, collector):
    copied, moved = owed(host), owed(host)
    with Collector() as other:
        result = host.sandbox("export", env=other.env)
        assert result.returncode == 1 and "--redirect" in result.stdout and not other.posts
        host.sandbox("export", copied.id, env=other.env, check=True)
        host.sandbox("export", moved.id, "--redirect", env=other.env, check=True)
    assert other.seqs(copied.id) == other.seqs(moved.id) == up_to(5)
    assert [each["session"] for each in export(host)] == [copied.id]


def test_a_running_session_is_sent_as_far_as_it_has_got(host, collector):
    recording = Recording(host)
    recording.writer.commit()
    assert export(host, recording.id)[0]["sent"] == 2
    recording.end()
    assert export(host)[0]["sent"] == 1 and export(host) == []


def test_a_forged_record_is_not_continued(host, collector):
    recording = owed(host, 600)
    collector.first(Answer(), Answer(401))
    export(host)
    rechain(recording.folder, 'file-1"', 'other"')
    assert "altered after event 512" in export(host)[0]["error"] and len(collector.posts) == 2


def test_a_damaged_record_gives_what_is_left_and_holds_up_no_other(host, collector):
    edited, ruined, sound = owed(host, age=30), owed(host, age=20), owed(host, age=10)
    edited.tamper("UPDATE events SET line = replace(line, 'file-0', 'other')")
    Path(ruined.folder.store).write_text("no database")
    assert ["damaged" in (each["error"] or "") for each in export(host)] == [True, True, False]
    assert (collector.seqs(edited.id), collector.seqs(sound.id)) == ([1, 2, 4, 5], up_to(5))


@pytest.mark.parametrize(("text", "cause"), [("{", "--again"), ('{"version": 2}', "newer sandbox")])
def test_a_cursor_that_cannot_be_read_is_named(host, collector, text, cause):
    recording = owed(host)
    Path(cursor_of(host, recording).path).write_text(text)
    assert cause in export(host)[0]["error"] and not collector.posts
    assert export(host, recording.id, again=True)[0]["sent"] == 5


def test_the_standard_variables_hold_and_their_secrets_are_not_kept(host, collector):
    address = f"127.0.0.1:{collector.server_port}"
    host.env |= {
        "OTEL_EXPORTER_OTLP_LOGS_ENDPOINT": f"http://u:s3cret@{address}/s3cret?key=s3cret",
        "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
        "OTEL_EXPORTER_OTLP_HEADERS": "x-key=general",
        "OTEL_EXPORTER_OTLP_LOGS_HEADERS": "x-key=s3cret%201",
        "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT": "4",
    }
    recording = owed(host)
    broken = host.sandbox("export", env={"OTEL_EXPORTER_OTLP_LOGS_HEADERS": "x-key=s3cret%0Ax"})
    assert broken.returncode == 1 and "s3cret" not in broken.stdout + broken.stderr
    assert "s3cret" not in host.sandbox("export", check=True).stdout
    assert "s3cret" not in Path(cursor_of(host, recording).path).read_text()
    (post,) = collector.posts
    assert (post.path, post.headers["x-key"]) == ("/s3cret?key=s3cret", "s3cret 1")
    assert post.headers["content-encoding"] == "gzip"
    last = collector.events(recording.id)[-1]
    assert (last["sandbox.kind"], last["sandbox.head"]) == ("sess", recording.info.head)


def test_tls_is_checked_against_the_given_authority(host):
    authority, context, server = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), Collector()
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(trusted := str(host.root / "ca.pem"))
    server.socket = context.wrap_socket(server.socket, server_side=True)
    host.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"https://127.0.0.1:{server.server_port}"
    owed(host)
    with server:
        assert "certificate" in export(host)[0]["error"]
        assert "absent" in export(host, env={"OTEL_EXPORTER_OTLP_CERTIFICATE": "/absent"})[0]["error"]
        assert export(host, env={"OTEL_EXPORTER_OTLP_CERTIFICATE": trusted})[0]["sent"] == 5


def test_history_keeps_unsent_events_and_says_so(host, collector):
    sent, dropped, _ = owed(host, age=50 * DAY), owed(host, age=40 * DAY), with_writes(host, 1)
    (note,) = history.collect(sent.folders, HistorySettings())
    assert sent.id in note and dropped.id in note and "sandbox export" in note
    assert host.sandbox("ls").stdout.count("unsent") == 2
    assert "removed 1 session" in host.sandbox("gc", "--max-size", "1B", check=True).stdout
    export(host, sent.id)
    assert f"removed {sent.id}" in host.sandbox("gc", check=True).stdout
    assert Path(dropped.folder.path).exists()
    assert "events that the collector lacks" in host.sandbox("gc", "--drop-unsent", check=True).stdout
    assert not Path(dropped.folder.path).exists()
