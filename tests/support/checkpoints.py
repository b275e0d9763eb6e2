"""The latest session's checkpoints, and what `undo --to` says to its agent."""

from sandbox.core.ipc import protocol
from sandbox.core.ipc.control_messages import TellAgent
from tests.support.sessions import latest


def marked(host):
    """The kind and label of each, after the start."""
    return [(each["kind"], each["label"]) for each in latest(host).checkpoints()[1:]]


def tell_agent(host, text):
    with protocol.connect(latest(host).folder) as client:
        client.call(TellAgent(text))
