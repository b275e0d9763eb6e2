"""What happened: the recorder, and a session's store."""
