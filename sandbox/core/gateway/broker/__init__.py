"""Adds the real keys to requests, outside the sandbox."""
