"""The benchmark of the fused joint with its loss."""
