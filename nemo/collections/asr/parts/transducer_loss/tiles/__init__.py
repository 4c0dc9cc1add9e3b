# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""A fused joint and its lattice loss, computed a tile of cells at a time, so that the logits are never built.

A cell is one frame with one label position. The forward pass keeps of each cell's logits only the scores of its arcs.
The backward pass computes the logits again, where alignments pass.
"""
