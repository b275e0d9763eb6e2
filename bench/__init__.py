"""Measures `sandbox` beside its peers. Start it with `make bench` or `python -m bench`."""
