"""An OTLP/HTTP collector on loopback, whose answers a test chooses."""

import gzip
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest


class Answer(NamedTuple):
    status: int | None = 200  # None hangs up
    headers: tuple = ()
    body: bytes = b""


class Post(NamedTuple):
    path: str
    headers: dict
    resource: dict
    records: list

    @property
    def seqs(self):
        return [attributes(record)["sandbox.seq"] for record in self.records]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        body = gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
        (logs,) = ExportLogsServiceRequest.FromString(body).resource_logs
        post = Post(self.path, self.headers, attributes(logs.resource), list(logs.scope_logs[0].log_records))
        self.server.posts.append(post)
        answer = self.server.answer(post)
        if answer.status is None:
            return
        if answer.status == 200:
            self.server.taken.append(post)
        self.send_response(answer.status)
        for header in (*answer.headers, ("Content-Length", len(answer.body))):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(answer.body)

    def log_message(self, *_):
        pass


class Collector(ThreadingHTTPServer):
    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), Handler)
        self.posts, self.taken = [], []
        self.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self.server_port}"}
        self.always(200)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def always(self, *answer):
        self.answer = lambda post: Answer(*answer)

    def first(self, *answers):
        """These, and from then on success."""
        remaining = iter(answers)
        self.answer = lambda post: next(remaining, Answer())

    def events(self, session):
        """The attributes of each record that it took."""
        posts = (post for post in self.taken if post.resource["sandbox.session.id"] == session)
        return [attributes(record) for post in posts for record in post.records]

    def seqs(self, session):
        return [event["sandbox.seq"] for event in self.events(session)]


def attributes(holder):
    return {pair.key: _plain(pair.value) for pair in holder.attributes}


def _plain(value):
    content = getattr(value, value.WhichOneof("value"))
    return [_plain(each) for each in content.values] if value.HasField("array_value") else content
