"""Works out what a session changed, and who changed it."""
