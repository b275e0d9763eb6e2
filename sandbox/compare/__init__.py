"""Gives one prompt to several agents, each in its own stage, and checks each result."""
