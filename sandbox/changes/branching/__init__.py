"""Turns a stage into a git branch, without running git."""
