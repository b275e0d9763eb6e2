"""Profiles that we write for a person to read: `import`, `init` and `learn`."""
