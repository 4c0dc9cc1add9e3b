"""The parts of benchmark_memory.py."""
