"""Turns a profile's [agent] table into hosts, brokered keys, arguments and a seeded home."""
