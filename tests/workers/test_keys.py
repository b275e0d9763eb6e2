"""Only the gateway holds a key, and the others still keep it out of the record."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandbox import api
from sandbox.core.redact import Redactor, fingerprints
from tests.support.host import write
from tests.support.sessions import survivors
from tests.support.workers import holds, worker

pytestmark = pytest.mark.new_interpreter

KEY = "made-up-key-7d1c0b55e2a94f63"
TOKEN = "made-up-token-90f3be17a6c24d58"
BROKERED = '[credentials.API_KEY]\nupstream = "https://api.test"\nheader = "x-api-key"\n'


def pieces(secret):
    """Any part that is left would do, also as Python's start-up keeps text: four bytes a character."""
    parts = (secret[start : start + 8] for start in range(8, len(secret) - 7, 4))
    return [part.encode(encoding) for part in parts for encoding in ("ascii", "utf-32-le")]


@pytest.mark.parametrize("source", ["variable", "flag", "profile"])
def test_a_key_is_in_no_memory_but_the_gateways(host, source):
    in_profile = f'[environment.set]\nAPI_KEY = "{KEY}"\n' if source == "profile" else ""
    write(host.config / "config.toml", BROKERED + in_profile)
    env = {"OTHER_TOKEN": TOKEN} | ({"API_KEY": KEY} if source == "variable" else {})
    flags = ["--env", f"API_KEY={KEY}"] if source == "flag" else []
    client = host.start("run", *flags, "sh", "-c", "echo ready; read line; ls; echo again; cat", env=env)
    client.stdout.readline()
    host.sandbox("grant", "--allow-host", "example.test", check=True)  # workers are told of a change
    print(file=client.stdin, flush=True)
    client.stdout.readline()
    gateway = worker(client, "gateway")
    assert holds(gateway, KEY.encode()) and not holds(gateway, TOKEN.encode())
    for other in (worker(client, "observer"), worker(client, "recorder"), *gateway.children()):
        assert not holds(other, *pieces(KEY), *pieces(TOKEN)), other
    client.communicate()


def test_the_api_keeps_keys_from_the_workers_too(host):
    write(host.config / "config.toml", BROKERED)
    options, env = api.Options(env=[f"API_KEY={KEY}"]), host.env | {"OTHER_TOKEN": TOKEN}
    with api.start(["sleep", "600"], options, cwd=host.project, env=env):
        others = [each for each in survivors(host) if each.name() in ("sandbox-observe", "sandbox-recorde")]
        assert [holds(each, *pieces(KEY), *pieces(TOKEN)) for each in others] == [False, False]


def test_a_key_that_no_worker_was_told_is_still_redacted(host):
    write(host.config / "config.toml", BROKERED)
    write(host.project / "leaked", f"{KEY} {TOKEN}")
    script = 'read key token < leaked; /bin/echo "a${key}b" "$token"; touch "$key"'
    host.run(script, "--ask", "touch", env={"API_KEY": KEY, "OTHER_TOKEN": TOKEN})
    assert host.events(program="/usr/bin/echo", action="exec")[0]["argv"][1:] == [
        "a[redacted API_KEY]b",
        "[redacted OTHER_TOKEN]",
    ]
    assert host.events(action="ask")[0]["subject"] == "touch '[redacted API_KEY]'"
    assert not [
        path for path in host.state.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()
    ]


@given(st.text("ab\udcff€", min_size=6, max_size=40), st.lists(st.text("ab\udcff€", max_size=9), max_size=5))
def test_fingerprints_find_what_the_secret_itself_would(secret, around):
    text = secret.join(around)
    redactor = Redactor(fingerprints([{"A_TOKEN": secret}]))
    assert redactor.text(text) == text.replace(secret, "[redacted A_TOKEN]")
