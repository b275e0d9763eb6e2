"""The gateway: resolver, relay and credential broker."""
