"""Simple methods that every model is compared with, on the same folds."""
