"""Plays the person who answers a session's requests."""

import subprocess

from sandbox import api
from tests.support.host import eventually, write

_FETCH_FOR_EACH_LINE = """
import contextlib, sys, urllib.request
for line in sys.stdin:
    with contextlib.suppress(OSError):
        urllib.request.urlopen(line.strip()).read()
    print("done", flush=True)
"""


def answered(host, script, *replies, kinds=api.EVERY_KIND, **options):
    """Returns the result, with its output as text, and the requests. After the replies, each gets a no."""
    asked, left = [], list(replies)

    def answer(request):
        asked.append(request)
        return left.pop(0) if left else "no"

    result = api.run(
        ["sh", "-c", script],
        api.Options(**options),
        cwd=host.project,
        env=host.env,
        on_request=answer,
        kinds=kinds,
    )
    return result._replace(stdout=result.stdout.decode(), stderr=result.stderr.decode()), asked


def asks_again_after_a_revoke(host, url, profile, **rules):
    """One process fetches the URL twice. The first time gets a lasting yes, and the second a no."""
    script = write(host.project / "fetch.py", _FETCH_FOR_EACH_LINE)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command, options = ["python3", str(script)], api.Options(profile=[str(profile)])
    session = api.start(
        command, options, cwd=host.project, env=host.env, ask=True, kinds=api.EVERY_KIND, **pipes
    )

    def fetch(reply):
        session.stdin.write(f"{url}\n".encode())
        session.stdin.flush()
        eventually(session.pending)
        session.answer(None, reply)
        assert session.stdout.readline() == b"done\n"

    try:
        fetch("session")
        session.revoke(**rules)
        fetch("no")
    finally:
        session.stop()
