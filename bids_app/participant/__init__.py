"""The participant level: its options, its plan, one run, and resuming."""
