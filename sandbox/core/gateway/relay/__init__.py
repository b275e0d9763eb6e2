"""Judges and carries the connections that leave the sandbox."""
