# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Checks a transducer loss's input. The CUDA kernels trust it, and write wherever a bad length or label points."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

import torch

if TYPE_CHECKING:
    from nemo.collections.asr.losses.rnnt import RNNTLoss

__all__ = [
    'BadUtteranceError',
    'TransducerBatch',
    'check_batch',
    'check_joint_lengths',
    'longest_lengths',
    'sub_batch_loss',
    'trim_logits',
]


class BadUtteranceError(ValueError):
    """One utterance of the batch has no loss. ``index`` is its position in the batch."""

    def __init__(self, index: int, fault: str) -> None:
        super().__init__(index, fault)
        self.index, self.fault = index, fault

    def __str__(self) -> str:
        return f"The utterance at batch index {self.index} {self.fault}"


class TransducerBatch(NamedTuple):
    """A checked batch. ``frames`` and ``tokens`` are the lengths again, on the host, and padding labels are 0."""

    logits: torch.Tensor
    labels: torch.Tensor
    frame_lengths: torch.Tensor
    token_lengths: torch.Tensor
    frames: list[int]
    tokens: list[int]

    def trimmed(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]:
        """The four tensors, contiguous and padded no further than the longest utterance needs."""
        logits = trim_logits(self.logits, max(self.frames), max(self.tokens))
        return logits, self.labels[:, : max(self.tokens)].contiguous(), self.frame_lengths, self.token_lengths


def trim_logits(logits: torch.Tensor, frames: int, tokens: int) -> torch.Tensor:
    """Contiguous logits for that many frames and tokens, copied only if they have to be."""
    if logits.shape[1:3] != (frames, tokens + 1):
        logits = logits[:, :frames, : tokens + 1]
    return logits.contiguous()


def longest_lengths(
    logits: torch.Tensor, labels: torch.Tensor, frame_lengths: torch.Tensor, token_lengths: torch.Tensor
) -> tuple[int, int]:
    """Checks the lengths alone, and gives the largest of each kind. Waits for the device once."""
    _check_shapes(logits, labels, frame_lengths, token_lengths)
    frames, tokens = torch.stack([frame_lengths, token_lengths.to(frame_lengths)]).tolist()
    _check_lengths(frames, tokens, logits.shape[1], min(logits.shape[2] - 1, labels.shape[1]))
    return max(frames), max(tokens)


def check_batch(
    logits: torch.Tensor,
    labels: torch.Tensor,
    frame_lengths: torch.Tensor,
    token_lengths: torch.Tensor,
    blank: int,
    num_durations: int = 0,
    num_big_blanks: int = 0,
) -> TransducerBatch:
    """Checks lengths and labels. Waits for the device once.

    Args:
        logits: The joint's output, [batch, frames, tokens + 1, outputs].
        labels: [batch, tokens]. Whatever lies past a transcript's end is ignored.
        frame_lengths: The number of frames of each utterance.
        token_lengths: The number of labels of each utterance.
        blank: The blank's index among the outputs.
        num_durations: How many outputs at the end are TDT's durations.
        num_big_blanks: How many outputs just before the blank are big blanks.

    Raises:
        BadUtteranceError: For no frames, a length beyond its tensor, or a label outside the vocabulary.
    """
    _check_shapes(logits, labels, frame_lengths, token_lengths)
    labels, frame_lengths, token_lengths = (
        integers.to(logits.device, torch.long).contiguous() for integers in (labels, frame_lengths, token_lengths)
    )
    in_transcript = torch.arange(labels.shape[1], device=labels.device) < token_lengths[:, None]
    # The vocabulary ends where the blanks begin. With the blank elsewhere, as in the sampled joint, any token passes.
    num_tokens = logits.shape[3] - num_durations
    vocabulary = blank - num_big_blanks if blank == num_tokens - 1 else num_tokens
    outside = in_transcript & ((labels < 0) | (labels >= vocabulary))

    frames, tokens, faulty = torch.stack([frame_lengths, token_lengths, outside.any(dim=1).long()]).tolist()
    _check_lengths(frames, tokens, logits.shape[1], min(logits.shape[2] - 1, labels.shape[1]))
    if any(faulty):
        index = faulty.index(1)
        raise BadUtteranceError(
            index,
            f"has the label {labels[index][outside[index]][0].item()}, outside the vocabulary of {vocabulary} tokens. "
            "Check that the tokenizer or label list is the one that the joint was built for.",
        )
    return TransducerBatch(logits, labels * in_transcript, frame_lengths, token_lengths, frames, tokens)


def check_joint_lengths(
    encoded: torch.Tensor,
    decoded: torch.Tensor | None,
    labels: torch.Tensor,
    frame_lengths: torch.Tensor,
    token_lengths: torch.Tensor,
) -> tuple[list[int], list[int]]:
    """Checks the lengths by which the fused joint cuts its [batch, steps, hidden] inputs, if it computes a loss.

    It waits for the device once, and gives the lengths that it checked.
    """
    if decoded is None:
        return [], []
    frames, tokens = torch.stack([frame_lengths.long(), token_lengths.to(frame_lengths.device).long()]).tolist()
    _check_lengths(frames, tokens, encoded.shape[1], min(decoded.shape[1] - 1, labels.shape[1]))
    return frames, tokens


@contextmanager
def sub_batch_loss(loss: 'RNNTLoss', first_index: int, blank: int | None = None) -> Iterator[None]:
    """Sets an ``RNNTLoss`` up for one sub-batch of the fused joint: unreduced, and with another blank if given.

    The settings come back even if the sub-batch is refused, and the error counts from the start of the whole batch.
    """
    reduction, loss.reduction = loss.reduction, None
    if blank is not None:
        own_blank, loss._loss.blank = loss._loss.blank, blank
    try:
        yield
    except BadUtteranceError as error:
        raise BadUtteranceError(first_index + error.index, error.fault) from None
    finally:
        loss.reduction = reduction
        if blank is not None:
            loss._loss.blank = own_blank


def _check_shapes(logits: torch.Tensor, *integers: torch.Tensor) -> None:
    shapes = [tuple(tensor.shape) for tensor in (logits, *integers)]
    if [len(shape) for shape in shapes] != [4, 2, 1, 1] or len({shape[0] for shape in shapes}) > 1 or not len(logits):
        raise ValueError(
            "A transducer loss takes logits [B, T, U + 1, V], labels [B, U] and two lengths [B], with B > 0, "
            f"but got the shapes {shapes}."
        )
    if any(tensor.is_floating_point() for tensor in integers):
        raise TypeError(f"Labels and lengths must be integers, but are {[tensor.dtype for tensor in integers]}.")


def _check_lengths(frames: list[int], tokens: list[int], most_frames: int, most_tokens: int) -> None:
    for index, (frame_count, token_count) in enumerate(zip(frames, tokens, strict=True)):
        if frame_count < 1:
            fault = f"has {frame_count} frames. Remove the clip, or leave such clips out with min_duration."
        elif frame_count > most_frames:
            fault = f"has a length of {frame_count} frames, but the logits hold {most_frames}. Pass encoder lengths."
        elif not 0 <= token_count <= most_tokens:
            fault = (
                f"has a length of {token_count} labels, but the labels and logits have room for 0 to {most_tokens}. "
                "The logits need one more position than the longest transcript."
            )
        else:
            continue
        raise BadUtteranceError(index, fault)
