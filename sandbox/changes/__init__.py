"""Saved originals, diff, undo and staged changes."""
