"""The only code that runs a host program for a session. Each errand has a short-lived process of its own."""
