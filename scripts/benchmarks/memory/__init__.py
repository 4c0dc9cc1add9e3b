"""The host memory benchmark."""
