"""A credential with `hosts`: TLS ends at the broker, for clients that have no setting for a base URL."""

import base64
import gzip
import json
import threading
from types import SimpleNamespace

import pytest
import trustme

from sandbox.core.gateway.broker.asking import listed_request
from sandbox.core.gateway.urls import parse_url
from sandbox.core.policy.model import Rule
from tests.network.inside import fields, profile
from tests.secrets.answering import answered
from tests.support.forge import HTTPS, PASSWORD, search_script, stored
from tests.support.forge_tools import use_tools
from tests.support.host import eventually, write

KEY = "made-up/token+3f9a1c77e2"
CURL = 'curl -sS -H "Authorization: Bearer $TOKEN"'
URL = "https://api.test"

PYTHON = f"""
import os, urllib.request as web
request = web.Request("{URL}/", headers={{"Authorization": "Bearer " + os.environ["TOKEN"]}})
print(web.urlopen(request).read().decode(), end="")
"""
REQUESTS = f"""
import os
from pip._vendor import requests
print(requests.get("{URL}/", headers={{"Authorization": "Bearer " + os.environ["TOKEN"]}}).text, end="")
"""
NODE = f"""
fetch("{URL}/", {{headers: {{authorization: "Bearer " + process.env.TOKEN}}}})
    .then(reply => reply.text()).then(text => process.stdout.write(text))
"""
JAVA = f"""
import java.net.http.*;
class Get {{
    public static void main(String[] none) throws Exception {{
        var request = HttpRequest.newBuilder(java.net.URI.create("{URL}/"))
            .header("Authorization", "Bearer " + System.getenv("TOKEN")).build();
        var reply = HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString());
        System.out.print(reply.body());
    }}
}}
"""
CLIENTS = {
    "curl": ("sh", "get.sh", f"{CURL} {URL}/"),
    "urllib": ("python3", "get.py", PYTHON),
    "requests": ("python3", "get.py", REQUESTS),
    "node": ("node", "get.js", NODE),
    "java": ("java", "Get.java", JAVA),
}


@pytest.fixture
def api(host, internet):
    host.env["TOKEN"] = KEY
    return internet.web("api.test")


def credential(host, more="", hosts="api.test"):
    return profile(host, f'[credentials.TOKEN]\nhosts = ["{hosts}"]\n{more}')


def logins(site):
    return [request.headers["Authorization"] for request in site.requests]


@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_trusts_the_sessions_authority(host, api, client):
    program, name, text = CLIENTS[client]
    result = host.sandbox("run", *credential(host), program, write(host.project / name, text), check=True)
    assert result.stdout == "hello from api.test\n" and logins(api) == [f"Bearer {KEY}"]


@pytest.mark.fetched_tools
def test_go_trusts_the_sessions_authority(host, api):
    """gh is written in Go, and leaves TLS to its library."""
    flags = (*credential(host), *use_tools(host, "gh"))
    host.run(f'GH_TOKEN=x gh api -H "Authorization: Bearer $TOKEN" {URL}/', *flags, check=True)
    assert logins(api) == [f"Bearer {KEY}"]


def test_the_stand_in_is_swapped_in_each_form(host, api):
    forms = ['-H "Authorization: token $TOKEN"', '-H "Authorization: $TOKEN"', "-u me:$TOKEN", "-u $TOKEN:"]
    host.run("".join(f"curl -fsS {form} {URL}/ && " for form in forms) + ":", *credential(host), check=True)
    basics = [f"Basic {base64.b64encode(each.encode()).decode()}" for each in (f"me:{KEY}", f"{KEY}:")]
    assert logins(api) == [f"token {KEY}", KEY, *basics]


def test_any_other_host_stays_untouched_and_gets_the_stand_in(host, api, internet):
    other, own = internet.web("other.test"), write(host.project / "own.pem", internet.bundle.read_text())
    script = f"{CURL} --cacert {own} https://other.test/; {CURL} --cacert {own} {URL}/ || echo $TOKEN"
    greeting, stand_in = host.run(script, *credential(host), "--allow-host", "other.test").stdout.splitlines()
    assert greeting == "hello from other.test" and logins(other) == [f"Bearer {stand_in}"]
    assert stand_in != KEY and not api.requests


def test_the_key_follows_neither_a_host_header_nor_a_server_name(host, api, internet):
    other = internet.web("other.test")
    script = f"""
        {CURL} -H 'Host: other.test' {URL}/; {CURL} -k --connect-to other.test:443:api.test:443 https://other.test/
        {CURL} --request-target https://other.test/ {URL}/; {CURL} http://api.test/
    """
    assert "Host differs from api.test" in host.run(script, *credential(host)).stdout
    assert not api.requests and not other.requests


def test_another_login_does_not_get_through_on_the_credentials_account(host, api):
    result = host.run(f"curl -sS -H 'Authorization: Bearer of-a-stranger' {URL}/", *credential(host))
    assert "does not hold the stand-in" in result.stdout and not api.requests


def test_the_real_server_is_verified(host, internet):
    site = internet.web("api.test", authority=trustme.CA())
    result = host.run(f"{CURL} -k {URL}/", *credential(host), env={"TOKEN": KEY})
    assert "the certificate of api.test is not trusted" in result.stdout and not site.requests


def test_each_session_has_its_own_authority_and_no_key_of_it_is_stored(host, api):
    first, second = (host.run("cat $SSL_CERT_FILE", *credential(host)).stdout for _ in range(2))
    assert first != second and first.count("BEGIN CERTIFICATE") == 2
    assert not host.outside("grep", "-rl", "PRIVATE KEY", host.state).stdout


def test_no_spelling_of_the_key_comes_back(host, internet):
    def repeat(request):
        key = request.headers["Authorization"].split()[1]
        texts = [
            key,
            key.encode().hex(),
            key.replace("/", "%2F").replace("+", "%2B"),
            key.replace("/", "\\/"),
        ]
        texts += [base64.b64encode(f"{start}{key}".encode()).decode() for start in ("", "a", "ab")]
        return 200, {"X-Seen": key, "Set-Cookie": "session=made-up"}, "\n".join(texts).encode()

    internet.web("api.test", repeat)
    script = f"{CURL} -i {URL}/ | tee /tmp/reply; {search_script(host, KEY)}"
    output = host.run(script, *credential(host), env={"TOKEN": KEY}).stdout
    assert all("*" * 20 in line for line in output.splitlines()[-7:]) and output.endswith("=searched\n")
    assert "3f9a1c77e2" not in output and "session=" not in output and not stored(host, KEY)


def test_a_field_that_holds_another_secret_is_emptied(host, internet):
    internet.web(
        "api.test", lambda _: (200, {"Content-Type": "application/json"}, b'{"a": 1, "minted": "new"}')
    )
    result = host.run(f"{CURL} {URL}/", *credential(host, 'secret_fields = ["minted"]'), env={"TOKEN": KEY})
    assert json.loads(result.stdout) == {"a": 1, "minted": ""}


def test_a_client_with_no_login_may_ask_for_compression_where_fields_are_emptied(host, internet):
    def respond(request):
        headers, body = {"Content-Type": "application/json"}, b'{"minted": "new"}'
        if "gzip" in request.headers.get("Accept-Encoding", ""):
            return 200, headers | {"Content-Encoding": "gzip"}, gzip.compress(body)
        return 200, headers, body

    internet.web("api.test", respond)
    flags = credential(host, 'secret_fields = ["minted"]')
    assert host.run(f"curl -sS --compressed {URL}/", *flags, env={"TOKEN": KEY}).stdout == '{"minted": ""}'


def from_command(host, script):
    program = write(host.home / "private/token", f"#!/bin/sh\necho >> {host.home}/calls\n{script}\n", 0o755)
    return credential(host, f'from_command = ["{program}"]')


def test_from_command_runs_when_the_secret_is_first_needed(host, internet):
    site, flags = internet.web("api.test"), from_command(host, f"printf '{KEY}\\r\\n'")
    host.run('test -n "$TOKEN"', *flags, check=True)
    assert not (host.home / "calls").exists()
    assert (
        host.run(f"{CURL} -f {URL}/a {URL}/b >/dev/null; {search_script(host, KEY)}", *flags).stdout
        == "searched\n"
    )
    assert logins(site) == [f"Bearer {KEY}"] * 2 and (host.home / "calls").read_text() == "\n"


def test_from_command_runs_again_when_its_secret_has_expired(host, internet):
    site = internet.web(
        "api.test", lambda asked: (200 if asked.headers["Authorization"][-1] == "2" else 401, {}, b"")
    )
    host.run(f"{CURL} -f {URL}/", *from_command(host, f"echo {KEY}$(wc -l < ~/calls)"), check=True)
    assert logins(site) == [f"Bearer {KEY}1", f"Bearer {KEY}2"]


@pytest.mark.parametrize(
    ("script", "line"),
    [
        (f"echo {KEY}; echo {KEY} >&2; exit 3", "(token) ended with status 3"),
        (f"echo {KEY}; echo more", "did not print one line"),
        (f"echo {KEY}", "log in again on the host"),
    ],
)
def test_from_command_that_fails_gets_one_line(host, internet, script, line):
    internet.web("api.test", lambda _: (401, {}, b""))
    result = host.run(f"{CURL} {URL}/", *from_command(host, script))
    assert line in json.loads(result.stdout)["message"] and KEY not in result.stderr and not stored(host, KEY)


LIMITED = 'allow = ["GET /repos/**", "POST /repos/*/pulls"]'


def test_what_allow_does_not_list_is_refused_unattended(host, api):
    refused = [
        f"-X DELETE {URL}/repos/a",
        f"{URL}/user",
        f"-d x {URL}/repos/a/b/pulls",
        f"-d x {URL}/repos/a%2Fb/pulls",
        f"--path-as-is {URL}/repos/../user",
        f"{URL}/repos/%2e%2e/user",
        f"-d x '{URL}/repos/a/pulls?_method=DELETE'",
    ]
    passing = [f"{URL}/repos/a/b?c", f"-d x -H 'X-HTTP-Method-Override: DELETE' {URL}/repos/a/pulls"]
    script = "".join(f"{CURL} {each}; " for each in refused + passing)
    result = host.run(script, *credential(host, LIMITED))
    assert [each.path for each in api.requests] == ["/repos/a/b?c", "/repos/a/pulls"]
    assert "X-HTTP-Method-Override" not in api.requests[-1].headers
    assert f"to allow it: --allow-request 'DELETE {URL}/repos/a'" in result.stdout
    host.run(script, *credential(host, LIMITED), "--allow-request", f"DELETE {URL}/repos/a")
    assert [each.method for each in api.requests[2:]] == ["DELETE", "GET", "POST"]


@pytest.mark.parametrize(
    ("written", "covered"),
    [
        ("http://api.test:80", "http://api.test"),
        ("http://api.test:443", "http://api.test:443"),
        ("https://api.test:80", "https://api.test:80"),
        ("https://api.test:443", "https://api.test"),
    ],
)
def test_a_request_rule_covers_only_the_port_that_it_names(written, covered):
    context = SimpleNamespace(network=SimpleNamespace(requests=[Rule(f"POST {written}/jobs", "a flag")]))
    origins = ["http://api.test", "http://api.test:443", "https://api.test", "https://api.test:80"]
    assert [each for each in origins if listed_request(context, "POST", parse_url(each), "/jobs")] == [
        covered
    ]


def test_a_rule_for_one_method_does_not_cover_another_that_the_query_names(host, api):
    script = "".join(f"{CURL} -d x '{URL}/jobs?{each}'; " for each in ("_method=DELETE", "_source=a"))
    host.run(script, *credential(host, LIMITED), "--allow-request", f"POST {URL}/jobs")
    assert [each.path for each in api.requests] == ["/jobs?_source=a"]


def test_what_allow_does_not_list_asks_with_its_body(host, api):
    script = f"{CURL} -d first {URL}/jobs; {CURL} -d second {URL}/jobs; {CURL} -d third {URL}/jobs"
    _, asked = answered(host, script, "no", "session", profile=[str(credential(host, LIMITED)[1])])
    assert [(each.kind, each.subject, *each.content) for each in asked] == [
        ("request", f"POST {URL}/jobs", "body first"),
        ("request", f"POST {URL}/jobs", "body second"),
    ]
    assert [each.body for each in api.requests] == [b"second", b"third"]


def test_a_push_with_a_credential_meets_the_wall_of_refs(host, forge):
    host.git("config", "--global", "--unset", "credential.helper")
    host.env |= {"TOKEN": PASSWORD, "SSL_CERT_FILE": str(host.home / "private/forge.pem")}
    url = HTTPS.format("app").replace("//", "//me:$TOKEN@")
    script = f"""
        git push -q {url} main:agent/x; git push -q {url} main:other
        curl -s -u me:$TOKEN -d 0000 https://git.test/team/app.git/%67it-receive-pack
    """
    flags = (*credential(host, hosts="git.test"), "--push", "agent/*", "-p", "unguarded")
    assert "this may be a push" in host.run(script, *flags).stdout
    assert list(forge.refs()) == ["refs/heads/agent/x", "refs/heads/main"]
    assert fields(host.events(action="push"), "outcome") == [("done",), ("blocked",)]


@pytest.mark.parametrize("way", ["hosts", "base URL"])
def test_a_client_that_hangs_up_ends_its_upstream_request(host, internet, way):
    heard, ended = host.project / "heard", threading.Event()

    def stay_silent(stream):
        try:
            while stream.recv(4096):
                heard.touch()
        finally:
            ended.set()

    internet.tcp("api.test", 443, stay_silent, internet.tls("api.test"))
    moved = f'[credentials.TOKEN]\nupstream = "{URL}"\nheader = "authorization"\nbase_url_variable = "BASE"'
    flags = credential(host) if way == "hosts" else profile(host, moved)
    script = f"{CURL} ${{BASE:-{URL}}}/ & until [ -e heard ]; do sleep 0.05; done; kill $!; cat"
    with host.start("run", *flags, "sh", "-c", script, env={"TOKEN": KEY}) as session:
        eventually(ended.is_set)
        assert session.poll() is None
    assert fields(host.events(action="request"), "outcome") == [("unconfirmed",)]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ('hosts = ["*.api.test"]', "hosts"),
        ('hosts = ["api.test"]\nallow = ["/repos"]', "is not a method and a path"),
        ('hosts = ["api.test"]\nallow = ["GET /**/a"]', "** stands only at the end"),
        ('hosts = ["api.test"]\nfrom_command = "gh auth token"', "from_command"),
        ('header = "authorization"', "hosts"),
    ],
)
def test_a_bad_credential_is_refused(host, setting, message):
    flags = profile(host, f"[credentials.TOKEN]\n{setting}")
    assert message in host.run("true", *flags, env={"TOKEN": KEY}, refused=True).stderr


def test_a_credential_with_no_secret_is_pointed_out(host):
    assert "TOKEN is not set, so api.test gets no credential" in host.run("true", *credential(host)).stderr


@pytest.mark.parametrize("way", ["file", "link"])
def test_a_bundle_that_a_session_could_choose_vouches_for_no_upstream(host, api, internet, way):
    script, flags = f"{CURL} {URL}/", credential(host)
    assert host.run(script, *flags).stdout == "hello from api.test\n"
    api.requests.clear()
    make = "cat $SSL_CERT_FILE > ca.pem" if way == "file" else f"ln -s {internet.bundle} ca.pem"
    host.run(make, "--net", "open", check=True)
    host.env |= dict.fromkeys(internet.env, str(host.project / "ca.pem"))
    assert host.outside("curl", "-sS", f"{URL}/").stdout == "hello from api.test\n"
    result = host.run(script, *flags)
    assert "is not trusted" in result.stdout and logins(api) == [None]
    assert f"the broker does not trust {host.project}/ca.pem" in result.stderr


def test_a_folder_of_certificates_is_not_trusted_once_it_leads_into_the_project(host, internet):
    (folder := host.home / "certificates").mkdir()
    (folder / "one.pem").symlink_to(internet.bundle)
    host.env["SSL_CERT_DIR"], line = str(folder), f"certificates from {folder}"
    assert line in host.sandbox("explain", "--net", "open", check=True).stdout
    (folder / "two.pem").symlink_to(write(host.project / "ca.pem", internet.bundle.read_text()))
    assert line not in host.sandbox("explain", "--net", "open", check=True).stdout
