"""Real clients, with no proxy variable, reach an allowed host and not the one beside it."""

import json
import os

import pytest

from tests.support.forge import keygen, sshd
from tests.support.host import PYTHON, write
from tests.support.registry import WHEEL, wheel

CLIENTS = {
    "curl": "curl -sS https://$1/",
    "python": "python3 -c 'import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read())' https://$1/",
    "node": "node -e 'fetch(process.argv[1]).then(r => r.text()).then(console.log)' https://$1/",
    "static": "busybox wget -qO- http://$1/",
    "raw socket": "printf 'GET / HTTP/1.0\\r\\n\\r\\n' | socat -t 30 - TCP:$1:80",
}


def check(host, internet, beside, script, wanted, *flags, rule="a.test"):
    """`script` takes the host as $1. Outside, it reaches the host that the sandbox then refuses."""
    assert wanted.format("b.test") in host.outside("sh", "-c", script, "-", "b.test", check=True).stdout
    connections, internet.queries[:] = beside(), []
    both = f"reach() {{ {script}; }}; reach a.test && ! reach b.test"
    result = host.run(both, "--allow-host", rule, *flags, check=True)
    assert wanted.format("a.test") in result.stdout
    assert beside() == connections > 0
    assert set(internet.queries) == {"a.test"}


@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_reaches_the_allowed_host_only(host, internet, client):
    _, beside = internet.web("a.test"), internet.web("b.test")
    check(host, internet, lambda: beside.connections, CLIENTS[client], "hello from {}")


def test_java_reaches_the_allowed_host_only(host, internet):
    _, beside = internet.web("a.test"), internet.web("b.test")
    body = "System.out.println(new String(java.net.URI.create(a[0]).toURL().openStream().readAllBytes()));"
    write(
        host.project / "Get.java",
        f"class Get {{ public static void main(String[] a) throws Exception {{ {body} }} }}",
    )
    host.outside("javac", "Get.java", check=True)
    check(host, internet, lambda: beside.connections, "java Get http://$1/", "hello from {}")


def serve_files(folder):
    def respond(request):
        path = folder / request.path.partition("?")[0].lstrip("/")
        path = path / "index.html" if path.is_dir() else path
        kind = "text/html" if path.suffix == ".html" else "application/octet-stream"
        return (200, {"Content-Type": kind}, path.read_bytes()) if path.exists() else (404, {}, b"")

    return respond


@pytest.fixture
def remote(host):
    host.repository({"README": "cloned\n"})
    path = host.root / "served" / "app.git"
    host.git("clone", "-q", "--bare", ".", path)
    host.git("update-server-info", cwd=path)
    return path


CLONE = 'copy=$(mktemp -d -p .) && git clone -q {} $copy && echo "$1 $(cat $copy/README)"'


def test_git_clones_over_https(host, internet, remote):
    _, beside = (internet.web(name, serve_files(remote.parent)) for name in ("a.test", "b.test"))
    check(host, internet, lambda: beside.connections, CLONE.format("https://$1/app.git"), "{} cloned")


def test_git_clones_over_ssh(host, internet, remote):
    server = sshd(keygen(host, host.root / "host_key"), keygen(host, host.project / "key"))
    _, beside = (internet.tcp(name, 22, server) for name in ("a.test", "b.test"))
    ssh = "ssh -F none -i key -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o BatchMode=yes"
    url = f"ssh://git@$1{remote}"
    script = f"export GIT_SSH_COMMAND='{ssh}'; {CLONE.format(url)}"
    check(host, internet, lambda: beside.connections, script, "{} cloned", rule="a.test:22")


@pytest.fixture
def index(host):
    folder = host.root / "index"
    write(folder / "simple/tiny/index.html", f'<a href="/{WHEEL}">{WHEEL}</a>')
    (folder / WHEEL).write_bytes(wheel())
    host.env["PATH"] = f"{os.path.dirname(PYTHON)}:{host.env['PATH']}"
    return serve_files(folder)


PIP = "python -m pip install -q --retries 0 --disable-pip-version-check"


def test_pip_installs_from_an_allowed_index(host, internet, index):
    _, beside = (internet.web(name, index) for name in ("a.test", "b.test"))
    script = f"{PIP} --isolated --cert {internet.bundle} -t $1 -i https://$1/simple tiny && ls $1/tiny.py"
    check(host, internet, lambda: beside.connections, script, "{}/tiny.py")


def test_pip_uses_the_mirror_that_the_user_set_and_not_the_projects(host, internet, index):
    mirror, planted = internet.web("mirror.test", index), internet.web("planted.test", index)
    write(host.home / ".config/pip/pip.conf", "[global]\nindex-url = https://me:secret@mirror.test/simple\n")
    write(host.project / "pip.conf", "[global]\nindex-url = https://planted.test/simple\n")
    profile = write(host.root / "p.toml", '[network]\nmode = "allowlist"\nregistries = ["pip"]\n')
    result = host.run(f"env; {PIP} -t out tiny && ! curl -s https://planted.test", "-p", profile, check=True)
    assert (host.project / "out/tiny.py").exists()
    assert mirror.requests and not planted.connections
    assert "secret" not in result.stdout


def test_npm_uses_the_mirror_that_the_user_set(host, internet):
    package = {"name": "tiny", "dist-tags": {"latest": "1.2.3"}, "versions": {"1.2.3": {"version": "1.2.3"}}}
    internet.web("mirror.test", lambda request: json.dumps(package).encode())
    write(host.home / ".npmrc", f"registry=https://mirror.test/npm/\ncafile={internet.bundle}\n")
    profile = write(host.root / "p.toml", '[network]\nregistries = ["npm"]\n')
    assert host.run("npm view --fetch-retries 0 tiny version", "-p", profile, check=True).stdout == "1.2.3\n"
