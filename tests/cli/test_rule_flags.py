"""`grant` and `revoke` have two parsers, a quick one and typer's."""

import pytest
from typer.testing import CliRunner

from sandbox.cli import steering
from sandbox.cli.app import app
from sandbox.cli.rule_flags import RULE_FLAGS
from sandbox.core.ipc.requests import KINDS_OF_RULES

pytestmark = pytest.mark.pure


@pytest.mark.parametrize("verb", ["grant", "revoke"])
def test_both_read_every_kind_of_rule_alike(monkeypatch, verb):
    calls = []
    monkeypatch.setattr(steering, verb, lambda *arguments: calls.append(arguments))
    words = ["nightly", *(word for flag in RULE_FLAGS for word in (flag, "a", flag, "b"))]
    assert CliRunner().invoke(app, [verb, *words]).exit_code == steering.run_if_usual(verb, words) == 0
    assert calls == [("nightly", {keyword: ["a", "b"] for keyword in KINDS_OF_RULES})] * 2
