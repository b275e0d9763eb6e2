"""The observer: what is decided while a system call is paused. Hostile code can race a guard."""
