# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""The collectives that the Trainer's parts issue, and whether ranks may take different steps between them."""

import io
import pickle
from collections.abc import Mapping
from typing import Any, TypeVar

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy

__all__ = ['Value', 'evaluates_apart', 'gather', 'next_forward_initialises', 'numbers_by_rank', 'ranks_can_work_alone']


Value = TypeVar('Value')
_LOCKSTEP = 'evaluate_in_lockstep'


def ranks_can_work_alone(trainer: Trainer) -> bool:
    """Whether each rank holds all of the model. If it is sharded, a forward needs all ranks."""
    strategy = trainer.strategy
    return trainer.world_size == 1 or (
        isinstance(strategy, DDPStrategy) and not isinstance(strategy, DeepSpeedStrategy)
    )


def evaluates_apart(trainer: Trainer) -> bool:
    """Whether evaluation steps may differ in number. A model's class or config can ask for lockstep instead.

    Raises:
        ValueError: If the config's value is neither true nor false.
    """
    model, split = trainer.lightning_module, 'test_ds' if trainer.testing else 'validation_ds'
    config = getattr(model, '_cfg', None) or {}
    sections = {f'model.{split}': config.get(split), 'model': config}
    for name, section in sections.items():
        if isinstance(section, Mapping) and (value := section.get(_LOCKSTEP)) is not None:
            if not isinstance(value, bool):
                raise ValueError(f"{name}.{_LOCKSTEP} is {value!r}. Set it to true or false.")
            return ranks_can_work_alone(trainer) and not value
    return ranks_can_work_alone(trainer) and not getattr(model, _LOCKSTEP, False)


def next_forward_initialises(trainer: Trainer) -> bool:
    """Whether the model will set weights from its next batch, in evaluation too, and broadcast them."""
    return bool(getattr(trainer.lightning_module, '_next_forward_initialises', False))


def gather(value: Value, trainer: Trainer) -> list[Value]:
    """Every rank's value, in rank order. All ranks must call. A tensor from a GPU arrives on this rank's own."""
    if trainer.world_size == 1:
        return [value]
    packed = io.BytesIO()
    _Packer(packed).dump(value)
    pickles: list[Any] = [None] * trainer.world_size
    torch.distributed.all_gather_object(pickles, packed.getvalue())
    return [_Unpacker(pickled, trainer.strategy.root_device).load() for pickled in pickles]


def numbers_by_rank(own: int, trainer: Trainer) -> list[int]:
    """Every rank's integer, in rank order, at the cost of one all-reduce. All ranks must call."""
    if trainer.world_size == 1:
        return [own]
    numbers = torch.zeros(trainer.world_size, dtype=torch.int64, device=trainer.strategy.root_device)
    numbers[trainer.global_rank] = own
    torch.distributed.all_reduce(numbers)
    return numbers.tolist()


class _Packer(pickle.Pickler):
    # torch's own pickling would put a tensor on the sender's GPU, and is slow for many small ones.
    def persistent_id(self, obj: Any) -> Any:
        if type(obj) is not torch.Tensor or obj.layout != torch.strided:
            return None
        flat = torch.empty(obj.numel(), dtype=obj.dtype).copy_(obj.detach().reshape(-1))
        return bytearray(flat.view(torch.uint8).numpy()), obj.dtype, tuple(obj.shape), obj.is_cpu


class _Unpacker(pickle.Unpickler):
    def __init__(self, pickled: bytes, device: torch.device) -> None:
        super().__init__(io.BytesIO(pickled))
        self._device = device

    def persistent_load(self, pid: Any) -> torch.Tensor:
        data, dtype, shape, was_on_cpu = pid
        tensor = torch.frombuffer(data, dtype=dtype).reshape(shape) if data else torch.empty(shape, dtype=dtype)
        return tensor if was_on_cpu else tensor.to(self._device)
