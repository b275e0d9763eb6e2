"""Each target by name. atheris and the property tests in tests/fuzz/ run the same functions."""

from fuzz.targets import commands, gateway, git, messages, streams

TARGETS = gateway.TARGETS | git.TARGETS | commands.TARGETS | streams.TARGETS | messages.TARGETS
