"""The report of a group analysis."""
