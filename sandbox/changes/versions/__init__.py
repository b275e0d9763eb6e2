"""What is stored of a session's files: the journal, saved originals, the ledger and past restores."""
