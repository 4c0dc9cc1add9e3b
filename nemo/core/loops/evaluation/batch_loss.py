# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""A batch's loss that knows how much it weighs in the epoch's, and the mean that uses those weights."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

__all__ = ['BatchLoss', 'weighted_mean']


def weighted_mean(losses: list[torch.Tensor]) -> torch.Tensor:
    """The loss of all the batches as one. Unless each of them carries weights, they count the same."""
    stacked = torch.stack(losses)
    if not _all_carry_weights(losses):
        return stacked.mean()
    return _with_weights(stacked, losses)._weighted_mean(unweighted=stacked.detach().mean())


class BatchLoss(torch.Tensor):
    """The batch's own loss, with the weights for ``weighted_mean``.

    Scaling the values would mend the epoch's mean too, but would mislead code that looks at single batches or weighs
    them itself. Operations give plain tensors.

    The exception is ``torch.stack(losses).mean()``, with which most subclasses end an epoch. It is the weighted mean.
    """

    terms: torch.Tensor
    weights: torch.Tensor

    @classmethod
    def of(cls, value: torch.Tensor, terms: torch.Tensor, weights: torch.Tensor) -> 'BatchLoss':
        """``value`` is the sum of ``terms``, each of which is a mean over as many things as its weight says."""
        loss = value.detach().as_subclass(cls)
        loss.terms, loss.weights = terms, weights
        return loss

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            result = func(*args, **(kwargs or {}))
            if func is torch.stack and args and _all_carry_weights(args[0]):
                return _with_weights(result, args[0])
            if func in (torch.mean, torch.Tensor.mean) and args and args[0].ndim == 1 and result.ndim == 0:
                return args[0]._weighted_mean(unweighted=result)
            return result

    def __reduce_ex__(self, protocol: Any) -> Any:
        return BatchLoss.of, (self.detach(), self.terms, self.weights)

    def __deepcopy__(self, memo: Any) -> 'BatchLoss':
        return BatchLoss.of(self.clone(), self.terms, self.weights)

    def _weighted_mean(self, unweighted: torch.Tensor) -> torch.Tensor:
        if (self.weights == self.weights[0]).all():
            return unweighted
        totals = torch.where(self.weights > 0, self.terms * self.weights, 0)  # a mean over nothing may be NaN
        return (totals.sum(dim=0) / self.weights.sum(dim=0).clamp(min=torch.finfo().tiny)).sum()


def _all_carry_weights(losses: Sequence[torch.Tensor]) -> bool:
    return all(isinstance(one, BatchLoss) and one.ndim == 0 for one in losses)


def _with_weights(stacked: torch.Tensor, losses: Sequence[Any]) -> BatchLoss:
    terms, weights = zip(*((one.terms, one.weights) for one in losses), strict=True)
    return BatchLoss.of(stacked, torch.stack(terms), torch.stack(weights))
