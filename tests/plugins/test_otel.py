"""The OpenTelemetry plugin, against a collector of our own on loopback."""

import threading
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from tests.support.host import write


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.posts.append((self.path, self.headers, ExportLogsServiceRequest.FromString(body)))
        self.send_response(self.server.status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def collector(host):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.status = [], 200
        threading.Thread(target=server.serve_forever, daemon=True).start()
        host.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{server.server_port}"
        write(host.config / "config.toml", '[session]\nplugins = ["otel"]\n')
        yield server
        server.shutdown()


def plain(value):
    content = getattr(value, value.WhichOneof("value"))
    return [plain(each) for each in content.values] if value.HasField("array_value") else content


def attributes(holder):
    return {pair.key: plain(pair.value) for pair in holder.attributes}


def test_every_event_reaches_the_collector(host, collector):
    env = {"OTEL_EXPORTER_OTLP_HEADERS": "x-team=made-up", "OTEL_SERVICE_NAME": "agents"}
    script = "for i in $(seq 1500); do : > $i; done; : > \"$(printf 'caf\\351')\"; /bin/rm 1; env"
    result = host.run(script, "-q", "--deny", "rm", "--name", "nightly", env=env, check=True)
    assert "plugin" not in result.stderr and "OTEL" not in result.stdout

    assert {(path, headers["x-team"]) for path, headers, _ in collector.posts} == {("/v1/logs", "made-up")}
    batches = [logs for _, _, request in collector.posts for logs in request.resource_logs]
    resource = attributes(batches[0].resource)
    assert (resource["service.name"], resource["sandbox.session.name"]) == ("agents", "nightly")
    records = [record for logs in batches for scope in logs.scope_logs for record in scope.log_records]
    events = host.events()
    assert [attributes(record)["sandbox.seq"] for record in records] == [event["seq"] for event in events]

    (refused,) = (record for record in records if record.severity_text == "WARN")
    assert refused.event_name == "sandbox.process.exec"
    assert attributes(refused)["process.command_args"] == ["/bin/rm", "1"]
    happened = datetime.fromisoformat(events[attributes(refused)["sandbox.seq"] - 1]["time"])
    assert refused.time_unix_nano / 1e9 == pytest.approx(happened.timestamp(), abs=1e-5)
    assert f"{host.project}/caf\\xe9" in {attributes(record).get("file.path") for record in records}


def test_a_refusing_collector_is_reported_and_the_command_is_unharmed(host, collector):
    collector.status = 403
    result = host.run("touch made", check=True)
    count = len(host.events())
    assert f"did not take {count} of {count} events" in result.stderr and (host.project / "made").exists()


def test_without_the_extra_nothing_runs(host, collector):
    shadow = write(host.root / "shadow/opentelemetry/__init__.py", "").parents[1]
    result = host.run("touch ran", env={"PYTHONPATH": str(shadow)}, refused=True)
    assert result.returncode == 125 and "pip install '.[otel]'" in result.stderr
    assert not (host.project / "ran").exists()
