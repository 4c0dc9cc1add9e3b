# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Dropout that is kept as one bit for each hidden unit, so that any subset of cells can be computed again."""

import torch

__all__ = ['DropoutBits']


_DIGITS = 16


class DropoutBits:
    """The masks of some cells, drawn from the device's generator.

    Args:
        probability: Of dropping a unit. It is rounded to 16 binary digits, and ``gain`` follows the rounded value.
        cells: The number of masks.
        like: Has a last dimension of the masks' width, and their type and device.
        cells_per_draw: Bounds the memory of drawing, which is two bytes for each unit.
    """

    def __init__(self, probability: float, cells: int, like: torch.Tensor, cells_per_draw: int) -> None:
        keep = min(round((1 - probability) * 2**_DIGITS), 2**_DIGITS - 1)
        self.gain = 2**_DIGITS / keep if keep else 0.0
        self._width = like.shape[-1]
        words = torch.zeros(cells, -(-self._width // 64), dtype=torch.int64, device=like.device)
        for part in words.split(cells_per_draw):
            # Or-ing in a fair bit takes a bit's probability p to (1 + p) / 2, and and-ing takes it to p / 2.
            for digit, fair in enumerate(part.new_empty(_DIGITS, *part.shape).random_(-(2**63), None)):
                (part.bitwise_or_ if keep >> digit & 1 else part.bitwise_and_)(fair)
        self._bytes = words.view(torch.uint8)
        values = torch.arange(256, device=like.device)
        self._bits_of_byte = (values[:, None] >> values[:8] & 1).to(like.dtype)

    def masks(self, cells: slice | torch.Tensor) -> torch.Tensor:
        """[cells, width], of ones and zeros."""
        packed = self._bytes[cells]
        return self._bits_of_byte.index_select(0, packed.flatten().int()).view(len(packed), -1)[:, : self._width]
