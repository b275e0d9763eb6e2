"""Policy and host facts become a frozen plan, and the plan becomes a bubblewrap launch."""
