"""The index of every run's quality."""
