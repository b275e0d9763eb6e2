"""The host's proxy, certificates, resolver file and registries."""

import base64
import contextlib
import socket
import threading

import pytest

from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.gateway.planning import plan_network
from sandbox.core.policy.model import NetworkSettings, Policy, Rule
from tests.network.inside import echo, profile, python
from tests.support.host import SANDBOX, write
from tests.support.isolation import RESOLVER_ADDRESS


def start_proxy(internet, routes):
    """Returns the heads of the requests that it has seen. It alone knows where `routes` lead."""
    heads = []

    def copy(source, sink):
        while data := source.recv(65536):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)

    def tunnel(client):
        heads.append(client.recv(4096).decode())
        if not (target := routes.get(heads[-1].split()[1])):
            return client.sendall(b"HTTP/1.1 403 No\r\n\r\n")
        with socket.create_connection(target) as server:
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=lambda: quietly(copy, client, server), daemon=True).start()
            copy(server, client)

    def quietly(work, *arguments):
        with contextlib.suppress(OSError):
            work(*arguments)

    internet.tcp("proxy.test", 3128, tunnel)
    return heads


def test_allowed_traffic_takes_the_proxy_and_refused_traffic_never_reaches_it(host, internet):
    far, near = internet.tcp("far.test", 443, echo), internet.tcp("x.corp.test", 443, echo)
    heads = start_proxy(internet, dict.fromkeys(("unresolved.test:443", "b.test:443"), (far.address, 443)))
    env = {"HTTPS_PROXY": "http://me:p%40ss@proxy.test:3128", "no_proxy": ".corp.test"}
    code = f"""
        import os
        for name in ("unresolved.test", "x.corp.test", "b.test", "{far.address}", "barred.test"):
            print(attempt(name, 443))
        print([name for name in os.environ if "proxy" in name.lower()])
    """
    flags = [
        word for name in ("unresolved.test", "x.corp.test", "barred.test") for word in ("--allow-host", name)
    ]
    assert python(host, code, *flags, env=env) == ["ping", "ping", "unknown", "ECONNREFUSED", "reset", "[]"]
    assert [head.split()[:2] for head in heads] == [
        ["CONNECT", "unresolved.test:443"],
        ["CONNECT", "barred.test:443"],
    ]
    assert f"Proxy-Authorization: Basic {base64.b64encode(b'me:p@ss').decode()}" in heads[0]
    assert near.connections == 1
    assert host.events(host="barred.test", outcome="failed")[0]["error"] == "the proxy answered 403"


def test_a_host_without_ipv6(host):
    script = f"""
        ip link set lo up && ip address add 192.88.99.1/32 dev lo
        echo 1 > /proc/sys/net/ipv6/conf/all/disable_ipv6
        echo reached > index.html
        busybox httpd -f -p 8080 & trap "kill $!" EXIT
        until curl -so /dev/null 192.88.99.1:8080; do sleep 0.05; done
        {SANDBOX} run --allow-host 192.88.99.1:8080 --host-port 8080 --publish 3000 \\
            curl -sS 192.88.99.1:8080 localhost:8080
    """
    path = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
    assert (
        host.outside("unshare", "-Urn", "sh", "-ec", script, env=path, check=True).stdout == "reached\n" * 2
    )


def test_resolv_conf_and_the_ca_bundle_are_links_over_two_hops_into_run(host, internet):
    internet.web("a.test")
    for variable in internet.env:
        del host.env[variable]
    script = f"""
        mkdir -p {host.root}/etc/ssl/certs
        cp /etc/passwd /etc/group /etc/hosts /etc/ld.so.cache {host.root}/etc
        mount --rbind {host.root}/etc /etc && mount -t tmpfs tmpfs /run && mkdir /run/a /run/b
        echo nameserver {RESOLVER_ADDRESS} > /run/b/resolv.conf && cp {internet.bundle} /run/b/bundle
        ln -s ../b/resolv.conf ../b/bundle /run/a/
        ln -sf /run/a/resolv.conf /etc/resolv.conf && ln -sf /run/a/bundle /etc/ssl/certs/ca-certificates.crt
        {SANDBOX} run --allow-host a.test curl -sS https://a.test/
    """
    assert host.outside("unshare", "-Urm", "sh", "-ec", script, check=True).stdout == "hello from a.test\n"


def plan(host, *registries, **environ):
    network = NetworkSettings("allowlist", registries=tuple(Rule(name, "test") for name in registries))
    environ = host.env | environ
    return plan_network(Policy(network=network), environ, Folders.of(environ), str(host.project))


def test_a_ca_setting_shows_certificates_and_nothing_else(host, internet):
    secret = write(host.home / "notes/secret", "canary")
    (host.project / "ca.pem").symlink_to(secret)
    both = write(
        host.home / "both.pem",
        internet.bundle.read_text() + internet.authority.private_key_pem.bytes().decode(),
    )
    settings = {"CURL_CA_BUNDLE": host.project / "ca.pem", "SSL_CERT_DIR": secret.parent, "DENO_CERT": both}
    planned = plan(host, **{name: str(path) for name, path in settings.items()})
    assert planned.read == (str(internet.bundle),)
    assert not settings.keys() & planned.environment.keys()
    assert sum("is not passed in" in line for line in planned.describe()) == 3


@pytest.mark.parametrize("saved_as", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_registries_come_from_the_users_settings(host, saved_as):
    pip = "[global]\nindex-url = https://old.test/\nExtra_Index_URL =\n  http://localhost:3141/a\n  https://b.test:8443/\n"
    write(
        host.home / ".config/pip/pip.conf", saved_as(pip + "[install]\nindex-url = https://a.test/simple\n")
    )
    npm = 'registry = "https://${WHERE}/npm/" ; ours\n@corp:registry=https://d.test/\n//d.test/:_authToken=canary\n'
    write(host.home / ".npmrc", saved_as(npm))
    write(host.project / ".npmrc", "registry=https://planted.test/\n")
    planned = plan(host, "pip", "npm", WHERE="c.test")
    assert [rule.text for rule in planned.network.allow] == [
        "a.test:443",
        "b.test:8443",
        "c.test:443",
        "d.test:443",
    ]
    assert planned.network.host_ports == (3141,)
    carried = planned.inside.files[planned.environment["npm_config_globalconfig"]].decode()
    assert "registry=https://c.test/npm/\n" in carried and "canary" not in repr(planned) + carried


def test_a_client_is_asked_for_its_default_but_never_one_in_the_project(host):
    write(host.project / "bin/npm", f"#!/bin/sh\ntouch {host.root}/ran; echo https://planted.test/", 0o755)
    write(host.project / "npmrc", "registry=https://planted.test/\n")
    environ = {
        "PATH": f"{host.project}/bin:{host.env['PATH']}",
        "NPM_CONFIG_USERCONFIG": f"{host.project}/npmrc",
    }
    environ |= {"NPM_CONFIG_GLOBALCONFIG": "/dev/null", "PIP_CONFIG_FILE": "/dev/null"}
    planned = plan(host, "npm", "pip", **environ)
    default = host.outside("npm", "config", "get", "registry", "--globalconfig=/dev/null", check=True).stdout
    hosts = [rule.text.partition(":")[0] for rule in planned.network.allow]
    assert hosts[0] == default.split("/")[2] and len(set(hosts)) == 3  # pip has an index and a file host
    assert not (host.root / "ran").exists()


def test_bad_registry_settings_get_a_clear_error(host):
    assert "pnpm" in host.run("true", *profile(host, '[network]\nregistries = ["pipp"]'), refused=True).stderr
    with pytest.raises(SandboxError, match="must start with http") as error:
        plan(host, "npm", npm_config_registry="ftp://me:canary@a.test/")
    assert "canary" not in str(error.value)
    write(host.home / ".config/pip/pip.conf", "index-url = https://a.test/\n")
    with pytest.raises(SandboxError, match="not a valid pip configuration"):
        plan(host, "pip")


def test_the_broker_takes_the_proxy_which_never_sees_the_key(host, internet):
    site = internet.web("api.test")
    heads = start_proxy(internet, {"api.test:443": (site.address, 443)})
    table = '[credentials.KEY]\nupstream = "https://api.test"\nheader = "x-key"\nbase_url_variable = "URL"'
    env = {"https_proxy": "proxy.test:3128", "KEY": "made-up-key"}
    host.run('curl -fsS -H "x-key: $KEY" $URL', *profile(host, table), env=env, check=True)
    assert site.requests[0].headers["x-key"] == "made-up-key"
    assert heads == ["CONNECT api.test:443 HTTP/1.1\r\nHost: api.test:443\r\n\r\n"]


def test_a_denied_address_is_not_reached_by_name_through_the_proxy(host, internet):
    far = internet.tcp("far.test", 443, echo)
    heads = start_proxy(internet, {"far.test:443": (far.address, 443)})
    code, env = "print(attempt('far.test', 443))", {"HTTPS_PROXY": "proxy.test:3128"}
    denying = profile(host, f'[network]\ndeny = ["{far.address}"]')
    assert python(host, code, "--allow-host", "far.test", *denying, env=env) == ["reset"] and not heads
    assert python(host, code, "--allow-host", "far.test", env=env) == ["ping"]


@pytest.mark.parametrize("client", ["pip", "uv"])
@pytest.mark.parametrize(
    ("exempt", "is_verified"),
    [("corp.test.example", False), ("corp.test.example:8443", False), ("corp.test", True), ("me", True)],
)
def test_only_the_very_host_that_the_user_exempts_goes_unverified(host, client, exempt, is_verified):
    index = "https://me:secret@corp.test.example:8443/simple"
    settings = {"PIP_INDEX_URL": index, "PIP_TRUSTED_HOST": exempt, "PIP_CONFIG_FILE": "/dev/null"}
    (login,) = plan(host, client, **settings, UV_DEFAULT_INDEX=index, UV_INSECURE_HOST=exempt).logins
    assert login.trust.verifies == is_verified
