"""Nulls and accuracy on real data, for docs/validation.md. Each module is a command."""
