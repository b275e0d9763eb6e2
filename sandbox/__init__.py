"""Contain a command, record what it really did, and undo it. The Python API is `sandbox.api`."""
