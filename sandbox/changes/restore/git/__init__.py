"""Restores a git repository by what its refs mean, without running git."""
