# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Composes a recipe as its training script would, and finds its data sets."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from nemo.doctor.report import WrongCall

__all__ = ['SECTIONS', 'Ranks', 'load_recipe', 'one_line', 'sections_of', 'separate_sets', 'split_of']


SECTIONS = ('train_ds', 'validation_ds', 'test_ds')


class Ranks(NamedTuple):
    """Where the job runs."""

    devices: int
    nodes: int

    @property
    def world_size(self) -> int:
        """All ranks."""
        return self.devices * self.nodes


def load_recipe(path: str, overrides: list[str]) -> DictConfig:
    """With its defaults list and the overrides applied.

    Raises:
        WrongCall: If it can't be composed, or has no data set.
    """
    file = Path(path).expanduser().absolute()
    if not file.is_file():
        raise WrongCall(f"{path} is not a file. Give the recipe's YAML file.")
    try:
        with tempfile.TemporaryDirectory() as folder:
            if file.suffix != '.yaml':  # which Hydra insists on
                os.symlink(file, file := Path(folder, 'recipe.yaml'))
            with hydra.initialize_config_dir(str(file.parent), version_base='1.1'):
                recipe = hydra.compose(file.name, overrides, return_hydra_config=True)
        HydraConfig.instance().set_config(recipe)  # for ${hydra:...}
    except Exception as error:  # YAML's, OmegaConf's and Hydra's have no common base
        raise WrongCall(f"{path} can't be loaded with these overrides: {one_line(error)}") from None
    if not list(sections_of(recipe)):
        raise WrongCall(f"{path} has none of {', '.join(SECTIONS)}, under model or at the top. Give an ASR recipe.")
    return recipe


def sections_of(recipe: DictConfig) -> Iterator[tuple[str, DictConfig]]:
    """Each data set's config, with its full key."""
    for key in (f'{prefix}{section}' for prefix in ('model.', '') for section in SECTIONS):
        if isinstance(section := OmegaConf.select(recipe, key, throw_on_resolution_failure=False), DictConfig):
            yield key, section


def separate_sets(name: str, config: DictConfig) -> list[tuple[str, Any]]:
    """An evaluation config with a list of manifests or of ``ds_item`` has a loader for each."""
    if name.endswith('train_ds'):
        return [(name, config)]
    if OmegaConf.is_list(items := config.get('ds_item')):
        return [(f'{name}[{index}]', item) for index, item in enumerate(items)]
    paths = config.get('manifest_filepath')
    if OmegaConf.is_list(paths) and all(isinstance(path, str) and os.path.exists(path) for path in paths):
        return [(f'{name}[{n}]', DictConfig({**config, 'manifest_filepath': path})) for n, path in enumerate(paths)]
    return [(name, config)]


def split_of(name: str) -> str:
    """train, validation or test, from a loader's name."""
    return next(section for section in SECTIONS if section in name).removesuffix('_ds')


def one_line(message: object) -> str:
    """Libraries spread theirs over several."""
    return ' '.join(str(message).split())
