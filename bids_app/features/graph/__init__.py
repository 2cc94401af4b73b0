"""Graph measures of each run."""
