"""Builds the fork and maintains its patches. What setup.py imports uses the standard library only."""
