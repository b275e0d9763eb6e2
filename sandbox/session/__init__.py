"""Joins the core to the record, the stage, the agent and the terminal."""
