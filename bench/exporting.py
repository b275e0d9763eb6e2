"""What the OpenTelemetry export adds to a run when nobody takes its events."""

import socket
from functools import partial

from bench.figures import Figures, expect, judge
from sandbox.export.cursor import incomplete_cursors


def dead_collector(bench):
    """`true`, from start to exit, with a collector that refuses connections and one that never answers."""
    config = bench.home / ".config/sandbox/config.toml"
    config.parent.mkdir(parents=True)

    def once(collector):
        config.write_text('[session]\nplugins = ["otel"]\n' if collector else "")
        port = collector.getsockname()[1] if collector else 0
        bench.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{port}"
        seconds = bench.run("sandbox", ["true"]).seconds
        is_owed = bool(incomplete_cursors(bench.latest()[0]))
        expect(is_owed == bool(collector), "the events were not kept for later")
        return {"s": seconds}

    # The kernel completes the connections of a listener that accepts none.
    with socket.socket() as refusing, socket.create_server(("127.0.0.1", 0), backlog=4096) as silent:
        refusing.bind(("127.0.0.1", 0))
        collectors = {"no export": None, "refusing": refusing, "silent": silent}
        contenders = {name: partial(once, collector) for name, collector in collectors.items()}
        figures = Figures(contenders, bench.runs, lambda name: contenders[name]())
    yield from figures.show(2)
    for name in ("refusing", "silent"):
        times = figures.median(name, "s"), figures.median("no export", "s")
        delay = None if None in times else times[0] - times[1]
        yield judge(f"seconds added by a {name} collector", delay, "at most", 0.5)
