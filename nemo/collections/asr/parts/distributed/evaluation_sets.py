# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Names a model's evaluation sets, logs their sizes, and reports the empty ones."""

from typing import Any

from omegaconf import ListConfig

from nemo.utils import logging


class EvaluationSets:
    """The validation or test sets of the run that the model's Trainer is in."""

    def __init__(self, model: Any, count: int, from_config: bool) -> None:
        self._model, self._count, self._from_config = model, count, from_config
        self._split, self._short = ('test', 'test') if model.trainer.testing else ('validation', 'val')

    def name_unnamed(self) -> None:
        """Gives loaders that came without a config the prefixes and main set that a config without names gets."""
        names, main = f'_{self._split}_names', f'_{self._short}_dl_idx'
        if self._count > max(1, len(getattr(self._model, names, None) or ())):
            setattr(self._model, names, [f'{self._short}_{index}_' for index in range(self._count)])
            setattr(self._model, main, getattr(self._model, main, 0))

    def log_counts(self, what: str, utterances: list[int]) -> None:
        """Logs ``val_<what>`` or ``test_<what>``, named for several sets as their other metrics are."""
        name, main = f'{self._short}_{what}', 0
        sizes = {}
        if self._count > 1:
            prefix = getattr(self._model, f'get_{self._split}_dataloader_prefix')
            sizes = {prefix(index) + name: size for index, size in enumerate(utterances)}
            main = getattr(self._model, f'_{self._short}_dl_idx', 0)
        if 0 <= main < self._count:
            sizes[name] = utterances[main]
        outer_hook, self._model._current_fx_name = self._model._current_fx_name, f'on_{self._split}_epoch_end'
        try:
            self._model.log_dict({name: float(size) for name, size in sizes.items()}, sync_dist=True, reduce_fx='max')
        finally:
            self._model._current_fx_name = outer_hook

    def warn_of_empty(self, index: int) -> None:
        """Says which set has no metrics, and what to look at."""
        logging.warning(
            f"The {self._split} set {self._describe(index)} gave no batch on any rank, so it has no metrics. Check "
            f"that it has utterances, and that min_duration, max_duration and drop_last of {self._split}_ds keep some."
        )

    def _describe(self, index: int) -> str:
        config = self._model.cfg.get(f'{self._split}_ds') if self._from_config else None
        source = config and (config.get('manifest_filepath') or config.get('cuts_path'))
        if isinstance(source, ListConfig) and len(source) == self._count:
            source = source[index]
        names = getattr(self._model, f'_{self._split}_names', None) or ()
        if not source and self._from_config and index < len(names):
            source = names[index].rstrip('_')
        return f"{index + 1} of {self._count}" + (f" ({source})" if source else "")
