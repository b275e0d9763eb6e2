"""For programs that show text from the sandbox in a terminal."""

from sandbox.core.text import printable

__all__ = ["printable"]
