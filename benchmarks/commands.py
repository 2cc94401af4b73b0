"""The command's path, for validation/."""

from benchmarks.harness import MBBN

__all__ = ["MBBN"]
