"""The supervisor: lifetime, workers, approvals, limits and the control socket."""
