"""Profiles, and the rules for paths, hosts and commands. Decisions do no I/O."""
