"""Every message between our processes, typed and capped."""
