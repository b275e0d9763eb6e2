"""When checkpoints are made, and what they are called. Loaded only for an agent or a plain shell."""
