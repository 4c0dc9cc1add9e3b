"""A property test: whatever job stock finishes, the fork finishes, and with the same weights."""
