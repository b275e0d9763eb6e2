"""The report as one HTML page that makes no requests, and reads with scripts off."""
