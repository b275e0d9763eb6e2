"""All that must be trusted. It imports nothing else of ours; docs/architecture.md says how to read it."""
