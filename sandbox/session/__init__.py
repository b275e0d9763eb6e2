"""The supervisor: lifetime, terminal, control socket, approvals and limits."""
