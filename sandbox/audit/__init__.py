"""Events, the store and reports."""
