"""A target whose seeds are all refused at the first byte would test nothing."""

import pytest

from fuzz.targets import TARGETS, gateway, git, messages, remotes
from sandbox.core.gateway.dns.packets import parse_query
from sandbox.core.gateway.relay.client_hello import ClientHello
from sandbox.core.git import config, ignore, index, pointers
from sandbox.core.git.signable import signable
from sandbox.core.ipc.codec import Decoder
from sandbox.core.ipc.protocol import ControlDecoder

ACCEPTS = {
    "dns": parse_query,
    "client-hello": lambda seed: ClientHello().feed(seed) is not None,
    "git-config": config.parse,
    "git-index": lambda seed: len(list(index.entries(seed))) == 3,
    "git-pointer": lambda seed: pointers.parse(seed, "/commondir"),
    "git-ignore": ignore.parse,
    "push": lambda seed: remotes.read_push([seed]),
    "signable": signable,
    "errands": lambda seed: Decoder(messages._OF_AN_ERRAND, 1 << 20).feed(seed),
    "worker-messages": lambda seed: Decoder(messages._BETWEEN_WORKERS, 1 << 20).feed(seed),
    "control-messages": lambda seed: ControlDecoder(messages._ON_THE_CONTROL_SOCKET).feed(seed),
}


@pytest.mark.parametrize("name", ACCEPTS)
def test_the_seeds_are_valid(name):
    seeds = TARGETS[name].seeds()
    assert seeds and all(map(ACCEPTS[name], seeds))


def test_each_request_names_a_host():
    assert all(gateway._inspect([seed])[0] for seed in gateway.request_seeds())


def test_git_reads_the_indexes_that_the_target_writes(host):
    host.git("init", "-q")
    for seed in git.index_seeds()[:3]:
        (host.project / ".git/index").write_bytes(seed)
        assert host.git("ls-files").split() == [path.decode() for path, _ in index.entries(seed)]
