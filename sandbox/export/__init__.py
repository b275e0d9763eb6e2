"""Sends sessions' events to an OpenTelemetry collector, and remembers how far it got."""
