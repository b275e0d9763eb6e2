"""The decisions alone. Private and metadata addresses are only ever judged here, never dialled."""

import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandbox.core.errors import SandboxError
from sandbox.core.gateway.broker.upstreams import Upstream
from sandbox.core.gateway.proxy_settings import Proxies
from sandbox.core.gateway.urls import parse_url
from sandbox.core.policy.addresses import parse_address
from sandbox.core.policy.hosts import HostRules, canonical_name, judge_host, parse_host, parse_host_rule
from sandbox.core.policy.model import NetworkSettings, Rule
from sandbox.core.policy.reasons import Reason


def network(*allow, deny=(), mode="allowlist", **more):
    allow, deny = (tuple(Rule(text, "test") for text in texts) for texts in (allow, deny))
    return NetworkSettings(mode, allow, deny, **more)


@pytest.mark.parametrize(
    ("rule", "allowed", "refused"),
    [
        ("a.test", "a.test a.test:80 A.Test. https://a.test/x", "a.test:22 b.a.test aa.test a.test.b"),
        ("A.TEST.:22", "a.test:22", "a.test a.test:80"),
        ("*.a.test", "b.a.test c.b.a.test", "a.test ba.test b.a.test:22"),
        ("a.test:8000-8002", "a.test:8000 a.test:8002", "a.test:7999 a.test:8003"),
        ("a.test:*", "a.test:1 a.test:65535", "b.test:1"),
        ("Bücher.test", "xn--bcher-kva.test bücher.test", "bucher.test"),
        ("10.1.0.0/16:5432", "10.1.2.3:5432 [::ffff:10.1.2.3]:5432", "10.2.0.1:5432 10.1.2.3"),
        ("::ffff:10.1.0.0/112", "10.1.2.3", "10.2.0.1"),
        ("[2001:db8::/32]:22", "[2001:db8::1]:22", "2001:db8::1 [2001:db9::1]:22"),
        ("0.0.0.0/0", "192.88.99.1 10.0.0.1", "169.254.169.254 100.100.100.200 127.0.0.1 0.0.0.0 a.test"),
        ("169.254.1.1", "169.254.1.1", "169.254.169.254"),
    ],
)
def test_a_rule_allows_what_it_names_and_no_more(rule, allowed, refused):
    decisions = {
        target: judge_host(network(rule), target).decision for target in f"{allowed} {refused}".split()
    }
    assert decisions == dict.fromkeys(allowed.split(), "allow") | dict.fromkeys(refused.split(), "deny")


@pytest.mark.parametrize(
    ("rule", "hint"),
    [
        ("https://a.test", "only its host"),
        ("a.test/path", "no path"),
        ("10.0.0.1/8", "host bits set; write 10.0.0.0/8"),
        ("*", "--net open"),
        ("a.*.test", "only at the start"),
        ("a.test:0", "not a port"),
        ("a.test:65536", "not a port"),
        ("a.test:", "not a port"),
        ("", "not a host name"),
        ("a..test", "not a host name"),
        ("a\x00.test", "not a host name"),
        ("a\n.test", "not a host name"),
        ("0x7f.1", "four decimal"),
        ("2130706433", "four decimal"),
        ("010.0.0.1", "four decimal"),
        ("faß.test", "xn--"),
        ("a\u200b.test", "xn--"),
        ("localhost:5432", "--host-port"),
        ("[::1]:5432", "--host-port"),
        ("::ffff:127.0.0.1", "--host-port"),
        ("198.18.0.7", "by its name"),
        ("224.0.0.1", "multicast"),
    ],
)
def test_a_rule_that_cannot_be_enforced_is_refused(rule, hint):
    with pytest.raises(ValueError, match=hint):
        parse_host_rule(rule)


def test_deny_wins_and_covers_every_port_unless_it_names_one():
    rules = network("*.a.test:*", "x.a.test", deny=("x.a.test", "y.a.test:22", "localhost"), unlisted="ask")
    targets = ("x.a.test", "x.a.test:9", "y.a.test:22", "y.a.test", "other.test")
    assert [judge_host(rules, each).decision for each in targets] == ["deny", "deny", "deny", "allow", "ask"]
    assert HostRules(rules).judge("y.a.test", None).decision == "allow"


def test_none_allows_only_host_ports():
    rules = network("a.test", mode="none", host_ports=(5432,), unlisted="ask")
    targets = ("a.test", "localhost:5432", "localhost:5433")
    assert [judge_host(rules, each).decision for each in targets] == ["deny", "allow", "deny"]
    with pytest.raises(SandboxError, match="not a host name"):
        judge_host(rules, "a b")


PRIVATE = "10.0.0.1 172.16.0.1 192.168.1.1 100.64.0.1 fd00::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1::"
NEVER = "127.0.0.1 ::1 0.0.0.0 :: ::ffff:127.0.0.1 169.254.169.254 ::ffff:169.254.169.254 fe80::1%eth0"
NEVER += " 64:ff9b::a9fe:a9fe fd00:ec2::254 168.63.129.16 224.0.0.1"


def leads_to(rules, address, own=False, approved=False):
    verdict = HostRules(rules).refusal_of_address(
        "x.a.test", 443, parse_address(address), lambda _: own, approved
    )
    return verdict is None


@pytest.mark.parametrize("rules", [network("*.a.test"), network(mode="open")])
def test_a_wildcard_or_open_leads_only_to_public_addresses(rules):
    assert leads_to(rules, "192.88.99.1") and leads_to(rules, "3000::1")
    assert not leads_to(rules, "192.88.99.1", own=True)
    assert not [address for address in f"{PRIVATE} {NEVER}".split() if leads_to(rules, address)]


def test_open_refuses_bare_addresses_that_are_not_public():
    rules = HostRules(network(mode="open"))
    assert rules.judge(parse_host("192.88.99.1"), 9).decision == "allow"
    assert {rules.judge(parse_host(each), 80).decision for each in f"{PRIVATE} {NEVER}".split()} == {"deny"}


def test_a_full_name_may_be_private_but_never_loopback_or_link_local():
    assert all(leads_to(network("x.a.test"), address, own=True) for address in PRIVATE.split())
    generous = network("x.a.test", "0.0.0.0/0", "169.254.169.254")
    assert not [address for address in NEVER.split() if leads_to(generous, address, approved=True)]
    assert not leads_to(network("x.a.test:22", "*.a.test"), "10.0.0.1")
    assert leads_to(network("*.a.test", "10.0.0.0/8"), "10.0.0.1")


@pytest.mark.parametrize("address", ["10.0.0.1", "::ffff:10.0.0.1", "64:ff9b::a00:1"])
def test_a_denied_range_applies_to_resolved_names(address):
    assert not leads_to(network("x.a.test", deny=("10.0.0.0/8",)), address)


@given(st.text() | st.text("0123456789abfxX.-_ßİ。\n"))
def test_a_canonical_name_is_stable_and_never_an_address(text):
    try:
        name = canonical_name(text)
    except ValueError:
        return
    assert canonical_name(name) == name == name.lower()
    with pytest.raises(OSError):
        socket.inet_aton(name)


@given(st.text() | st.text("0123456789af.:/*[]-%"))
def test_any_text_is_a_rule_or_a_value_error(text):
    try:
        rule = parse_host_rule(text)
    except ValueError as error:
        assert str(error)
    else:
        assert rule.ports is None or 1 <= rule.ports[0] <= rule.ports[-1] <= 65535


def test_no_proxy_takes_suffixes_ranges_and_ports():
    exempt = ".corp.test, a.test 10.0.0.0/8,b.test:22,<local>"
    proxies = Proxies.of({"https_proxy": "user:secret@proxy.test:3128", "NO_PROXY": exempt})
    direct = [("x.corp.test", 443), ("a.test", 80), ("x.a.test", 443), ("10.1.1.1", 5), ("b.test", 22)]
    proxied = [("aa.test", 443), ("b.test", 443), ("11.1.1.1", 80)]
    assert [each for each in direct + proxied if proxies.choose(parse_host(each[0]), each[1])] == proxied
    assert "secret" not in f"{proxies} {proxies.describe()}"
    assert Proxies.of({"HTTPS_PROXY": "proxy.test:1", "no_proxy": "*"}) is None
    with pytest.raises(SandboxError, match="not http://"):
        Proxies.of({"HTTPS_PROXY": "socks5://proxy.test:1"})


def test_the_brokers_upstream_may_be_private_but_never_loopback_or_link_local():
    rules, named = HostRules(network()), Upstream(parse_url("https://api.test"), Reason("credential"))
    assert not [address for address in PRIVATE.split() if named.denial(rules, parse_address(address))]
    assert all(named.denial(rules, parse_address(address)) for address in NEVER.split())


def test_a_host_that_only_a_server_named_must_be_public():
    rules, referred = (
        HostRules(network()),
        Upstream(parse_url("https://cdn.test"), Reason("remote"), "referred"),
    )
    assert all(referred.denial(rules, parse_address(address)) for address in f"{PRIVATE} {NEVER}".split())
    assert not referred.denial(rules, parse_address("192.88.99.1"))
