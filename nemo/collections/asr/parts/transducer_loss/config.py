# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""How a model's config asks for the lattice loss."""

from omegaconf import DictConfig, open_dict

__all__ = ['LATTICE', 'NUMBA_LOSSES', 'expand_lattice_name']


LATTICE = 'lattice'
# The loss names that can hand over to the lattice loss, each with the setting that lists the joint's extra outputs.
NUMBA_LOSSES = {'warprnnt_numba': None, 'tdt': 'durations', 'multiblank_rnnt': 'big_blank_durations'}


def expand_lattice_name(loss_cfg: DictConfig | None, num_extra_outputs: int) -> None:
    """Rewrites ``loss_name: lattice`` in place as the usual name of that loss, with ``lattice: true`` in its kwargs.

    Models derive the blank and the decoding from the usual names. And a release without the lattice loss can still
    restore the saved model: it warns about an unknown kwarg, where an unknown name would stop it.

    Settings come from the usual name's kwargs, if the config has them, overridden by ``lattice_kwargs``.
    """
    if loss_cfg is None or loss_cfg.get('loss_name') != LATTICE:
        return
    own = dict(loss_cfg.get(f'{LATTICE}_kwargs') or {})
    settings = {name: {**(loss_cfg.get(f'{name}_kwargs') or {}), **own} for name in NUMBA_LOSSES}
    counts = {name: len(settings[name].get(key) or ()) for name, key in NUMBA_LOSSES.items() if key}
    names = [name for name in counts if own.get(NUMBA_LOSSES[name])]
    if not names and num_extra_outputs:
        names = [name for name, count in counts.items() if count]
    name = names[0] if names else 'warprnnt_numba'
    if len(names) > 1 or counts.get(name, 0) != num_extra_outputs:
        raise ValueError(
            f"The joint has num_extra_outputs={num_extra_outputs}, which doesn't match the lattice loss's settings. "
            "Set either loss.lattice_kwargs.durations (TDT) or loss.lattice_kwargs.big_blank_durations (multi-blank) "
            "to a list of that length, or neither for plain RNNT."
        )
    with open_dict(loss_cfg):
        loss_cfg.loss_name = name
        loss_cfg[f'{name}_kwargs'] = {**settings[name], LATTICE: True}
