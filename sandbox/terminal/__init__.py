"""The session's pseudo-terminal, and the terminals that attach to it."""
