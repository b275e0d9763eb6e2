"""The overlay that a staged run writes to in place of the project."""
