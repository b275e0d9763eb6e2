"""The sandbox's name server."""
