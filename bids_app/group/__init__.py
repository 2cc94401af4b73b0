"""The group level: its options, the cohort, the design, the fit, its checks and its result."""
