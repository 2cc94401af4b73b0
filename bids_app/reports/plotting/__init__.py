"""Matplotlib figures of group analyses and evaluations."""
