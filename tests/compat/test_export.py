"""A collector gets the same records as it got from the release."""

from pathlib import Path

from tests.plugins.collector import Collector, attributes
from tests.support.host import PYTHON

# Replays a stored session through the installed version's plugin, as its runner would.
REPLAY = """
from sandbox import api
from sandbox.plugins.otel import Exporter
session = api.find()
plugin = Exporter(session.info())
for event in session.events():
    plugin.on_event(event)
plugin.close()
"""


def received(collector):
    return [
        (
            {name: value for name, value in post.resource.items() if name != "service.instance.id"},
            (record.time_unix_nano, record.severity_number, record.severity_text, record.event_name),
            record.body.string_value,
            {name: value for name, value in attributes(record).items() if name != "sandbox.head"},
        )
        for post in collector.taken
        for record in post.records
    ]


def test_records_are_as_they_were(host, release):
    release.run(": > \"$(printf 'caf\\351')\"; mkdir d; mv d e; /bin/rm x", "--deny", "rm", "--name", "n")
    env = {"OTEL_RESOURCE_ATTRIBUTES": "team=a%20b,host.name=ci", "OTEL_SERVICE_NAME": "agents"}
    python = Path(release.program).with_name("python")
    with Collector() as before, Collector() as now, Collector() as replayed:
        host.outside(python, "-I", "-c", REPLAY, env=env | before.env, check=True)
        host.sandbox("export", "n", env=env | now.env, check=True)
        host.outside(PYTHON, "-c", REPLAY, env=env | replayed.env, check=True)
    assert received(now) == received(replayed) == received(before) != []
