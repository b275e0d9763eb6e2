"""Fuzzing of the parsers that read what a sandbox can write or send. Run it with `make fuzz`."""
