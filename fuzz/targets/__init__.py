"""Each target by name. atheris and the property tests in tests/fuzz/ run the same functions."""

from fuzz.targets import commands, gateway, streams

TARGETS = gateway.TARGETS | commands.TARGETS | streams.TARGETS
