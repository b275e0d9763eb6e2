"""The record, put into words: the summary, the log and the report."""
