"""Each step that a file took during a session, between numbered checkpoints."""
