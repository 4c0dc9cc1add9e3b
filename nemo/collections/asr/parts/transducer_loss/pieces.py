# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Walks over a joint's logits in small pieces, leaving out the padding."""

from collections.abc import Callable, Iterator

import torch

__all__ = ['Scratch', 'split_nodes']


# On a CPU a piece should stay in the cache between its passes. Elsewhere, each piece costs kernel launches.
_CPU_PIECE_ELEMENTS = 2**18
_ACCELERATOR_PIECE_ELEMENTS = 2**24


def split_nodes(frames: list[int], tokens: list[int], *tensors: torch.Tensor) -> Iterator[tuple[torch.Tensor, ...]]:
    """Matching views of the tensors that cover every utterance's nodes, a few frames at a time, sized by the first."""
    for index, (frame_count, token_count) in enumerate(zip(frames, tokens, strict=True)):
        step = max(1, _piece_elements(tensors[0]) // ((token_count + 1) * tensors[0].shape[3]))
        yield from zip(
            *(tensor[index, :frame_count, : token_count + 1].split(step) for tensor in tensors), strict=True
        )


def _piece_elements(tensor: torch.Tensor) -> int:
    return _CPU_PIECE_ELEMENTS if tensor.device.type == 'cpu' else _ACCELERATOR_PIECE_ELEMENTS


class Scratch:
    """Two buffers that serve every piece. Fresh ones of ragged sizes would leave the heap several times as large."""

    def __init__(self, logits: torch.Tensor, dtype: torch.dtype) -> None:
        size = max(min(_piece_elements(logits), logits[0].numel()), logits[0, 0].numel())
        self._source, self._result = logits.new_empty(2, size, dtype=dtype)

    def normalise(
        self, softmax: Callable[..., torch.Tensor], part: torch.Tensor, out: torch.Tensor | None = None
    ) -> torch.Tensor:
        """The piece's softmax or log-softmax: in ``out`` if that is contiguous and as precise, or else in a buffer."""
        if not self._suits(part):
            part = self._source[: part.numel()].view_as(part).copy_(part)
        if out is None or not self._suits(out):
            out = self._result[: part.numel()].view_as(part)
        softmax(part, -1, out=out)
        return out

    def _suits(self, tensor: torch.Tensor) -> bool:
        return tensor.is_contiguous() and tensor.dtype == self._result.dtype
