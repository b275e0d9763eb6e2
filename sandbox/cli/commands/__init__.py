"""The typer commands, grouped by topic. Heavy imports wait until a command runs."""
