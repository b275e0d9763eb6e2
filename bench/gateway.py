"""Downloads and new connections, from a server on an address of this network namespace."""

import contextlib
import multiprocessing
import socket
import statistics
from functools import partial

from bench.figures import Figures, expect, judge
from bench.peers import VERSIONS
from tests.support.isolation import SERVER_ADDRESS, SERVER_NAME

BLOCK = bytes(1 << 20)
SPEED, LATENCY = "GB/s", "ms a connection"


def gateway(bench):
    """curl downloads 256 MiB, then makes 300 requests, each on a new connection."""
    blocks, requests = bench.scaled(256), bench.scaled(300)
    with _server() as port:
        curl = f"curl -sS --fail -o /dev/null -w '%{{size_download}} %{{time_total}}\\n' http://{SERVER_NAME}:{port}"
        script = f"{curl}/{blocks} && {curl}/0?[1-{requests}]"
        hosts = {version: [f"{SERVER_NAME}:{port}"] for version in VERSIONS}
        # srt reaches one of the host's own addresses only if that address is allowed too.
        hosts["srt"] = [SERVER_NAME, f"{SERVER_ADDRESS}:{port}"]

        def once(peer):
            output = bench.run(peer, ["sh", "-fc", script], hosts.get(peer, ())).output
            sizes, times = zip(*(map(float, line.split()) for line in output.splitlines()), strict=True)
            expect(sizes == (blocks * len(BLOCK), *[0] * requests), "not every byte or answer arrived")
            return {SPEED: sizes[0] / times[0] / 1e9, LATENCY: 1000 * statistics.median(times[1:])}

        peers = bench.taking_part(["none", "srt", *VERSIONS])
        figures = Figures({peer: partial(once, peer) for peer in peers}, bench.runs)
    yield from figures.show(2, "none")
    yield from figures.against_release(LATENCY, rates=[SPEED])
    if not bench.has_other_peers:
        return
    yield judge("download speed, sandbox / direct", figures.ratio("sandbox", "none", SPEED), "at least", 0.6)
    yield judge("download speed, sandbox / srt", figures.ratio("sandbox", "srt", SPEED), "over", 1)
    yield judge(
        "time for a new connection, sandbox / srt", figures.ratio("sandbox", "srt", LATENCY), "under", 1
    )


@contextlib.contextmanager
def _server():
    with socket.create_server((SERVER_ADDRESS, 0)) as listener:
        process = multiprocessing.get_context("fork").Process(target=_serve, args=(listener,), daemon=True)
        process.start()
        try:
            yield listener.getsockname()[1]
        finally:
            process.kill()
            process.join()


def _serve(listener):
    """GET /N gives N blocks, and closes the connection."""
    while True:
        connection, _ = listener.accept()
        with contextlib.suppress(OSError, IndexError), connection, connection.makefile("rb") as request:
            blocks = int(request.readline().split()[1].rpartition(b"/")[2].partition(b"?")[0])
            while request.readline().strip():
                pass
            head = f"HTTP/1.1 200 OK\r\nContent-Length: {blocks * len(BLOCK)}\r\nConnection: close\r\n\r\n"
            connection.sendall(head.encode())
            for _ in range(blocks):
                connection.sendall(BLOCK)
