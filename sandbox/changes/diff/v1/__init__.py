"""Finds the changes of a session that was interrupted while it wrote version 1 of the journal."""
