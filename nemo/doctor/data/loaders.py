# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Works out from the command line which loaders' data is to be checked: a recipe's, or the files that are named."""

import argparse
import os
from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from nemo.collections.common.parts.preprocessing.parsers import make_parser
from nemo.doctor.config.recipe import load_recipe, one_line, sections_of, separate_sets, split_of
from nemo.doctor.data.checker import Settings
from nemo.doctor.data.sets import data_sets, first_row, paths_in
from nemo.doctor.data.sources import Mix, Source, classic_sources, lhotse_sources
from nemo.doctor.data.tokenizer import load_tokenizer
from nemo.doctor.report import NOTE, Finding, WrongCall

__all__ = ['loaders_to_check']


Loaders = dict[str, Mix | Source]
_SOURCE_KEYS = ('manifest_filepath', 'input_cfg', 'cuts_path', 'shar_path', 'hf_data_cfg')
_POLICY_KEYS = ('on_bad_sample', 'max_bad_fraction')
_READ_ALIKE = ('min_duration', 'max_duration', 'channel_selector', *_POLICY_KEYS)
_AUGMENTATION_KEYS = ('augmentor', 'noise_path', 'rir_path')


def loaders_to_check(options: argparse.Namespace, scratch: Path) -> tuple[Loaders, list[Finding]]:
    """Each by its name, which is empty for NeMo manifests that are named alone. The findings are of the configs.

    Raises:
        WrongCall: If an argument can't be used.
    """
    given: Any = {field.name: vars(options)[field.name] for field in fields(Settings) if field.name in options}
    settings = Settings(**given | {'tokenizer': options.tokenizer and load_tokenizer(options.tokenizer, scratch)})
    first, *rest = options.manifests
    if _is_yaml(first) and not _is_list(first):
        if options.tars or options.write_clean:
            raise WrongCall("--tars and --write-clean are for a manifest. Name that in place of the recipe.")
        found, of_recipe = _of_recipe(load_recipe(first, rest), settings, scratch)
        if not found and all(finding.level == NOTE for finding in of_recipe):
            raise WrongCall(f"{first} names no data that the doctor can check. Name its manifests in its place.")
        return found, of_recipe

    configs = {argument: config for argument in options.manifests if (config := _lhotse_config(argument))}
    if configs and (options.tars or options.write_clean):
        raise WrongCall(f"--tars and --write-clean are for NeMo's manifests, and {next(iter(configs))} is Lhotse's.")
    loaders: Loaders = {}
    findings: list[Finding] = []
    if manifests := [argument for argument in options.manifests if argument not in configs]:
        loaders[''] = Mix([Source(data.manifests[0], settings, data) for data in data_sets(manifests, options.tars)])
    for name, config in configs.items():
        loaders |= _built(name, lhotse_sources, DictConfig(config), settings, findings)
    return loaders, findings


def _is_yaml(argument: str) -> bool:
    return argument.endswith(('.yaml', '.yml'))


def _is_list(path: str) -> bool:
    try:
        return OmegaConf.is_list(OmegaConf.load(os.path.expanduser(path)))
    except Exception as error:  # YAML's, OmegaConf's and the system's have no common base
        raise WrongCall(f"{path} can't be loaded: {one_line(error)}") from None


def _lhotse_config(argument: str) -> dict[str, Any] | None:
    path = os.path.expanduser(argument)
    if _is_yaml(path):
        return {'input_cfg': path}
    if os.path.isdir(path):
        if not any(Path(path).glob('cuts.*.jsonl*')):
            raise WrongCall(f"{argument} is a folder without Shar's cuts.*.jsonl.gz. Give the path of a manifest.")
        return {'shar_path': path}
    files = paths_in(argument)
    if not (os.path.isfile(files[0]) and str(first_row(files[0]).get('type')).endswith('Cut')):
        return None
    return {'input_cfg': [{'type': 'lhotse', 'cuts_path': file} for file in files], 'force_finite': True}


def _built(
    name: str, read: Callable[..., Mix | Source], config: DictConfig, settings: Settings, findings: list[Finding]
) -> Loaders:
    try:
        return {name: read(config, settings)}
    except Exception as error:  # the job would end with the same
        cause = f"its sources can't be listed, so none was checked: {type(error).__name__}: {one_line(error)}"
        findings.append(Finding(name, cause, "Correct that key or file."))
        return {}


def _of_recipe(recipe: DictConfig, given: Settings, scratch: Path) -> tuple[Loaders, list[Finding]]:
    loaders: Loaders = {}
    findings: list[Finding] = []
    tokenizer = given.tokenizer or _tokenizer(recipe, scratch, findings)
    given = replace(given, tokenizer=tokenizer, ctc_subsampling=max(given.ctc_subsampling, _ctc_subsampling(recipe)))
    for name, config in _data_configs(recipe, findings):
        own = {key: config.get(key) for key in _READ_ALIKE if getattr(given, key) is None}
        if OmegaConf.is_list(own.get('channel_selector')):
            own['channel_selector'] = tuple(own['channel_selector'])
        read = lhotse_sources if config.get('use_lhotse') else classic_sources
        loaders |= _built(name, read, config, replace(given, split=split_of(name), **own), findings)
        if keys := [key for key in _AUGMENTATION_KEYS if config.get(key)]:
            cause = f"the noise and impulse files of {' and '.join(keys)}, if any, were not checked"
            findings.append(Finding(name, cause, "Give their manifests to `nemo-doctor data`.", NOTE))
    return loaders, findings


def _data_configs(recipe: DictConfig, findings: list[Finding]) -> Iterator[tuple[str, DictConfig]]:
    for section_name, section in sections_of(recipe):
        try:
            resolved: Any = OmegaConf.create(OmegaConf.to_container(section, resolve=True))
            unset = sorted(OmegaConf.missing_keys(resolved))
        except Exception as error:
            findings.append(Finding(section_name, one_line(error), "Correct that key."))
            continue
        if unset:
            cause = f"it was not checked, as {unset[0]} is not set"
            findings.append(Finding(section_name, cause, f"Add {section_name}.{unset[0]}=..., as the job must."))
            continue
        for name, config in separate_sets(section_name, resolved):
            if config.get('multi_config'):
                shared: Any = {key: config.get(key) for key in _POLICY_KEYS} | {'use_lhotse': True}
                parts = ((key, part) for key, part in config.items() if isinstance(part, DictConfig))
                lhotse = ((f'{name}.{key}', DictConfig({**part, **shared})) for key, part in parts)
                yield from ((key, part) for key, part in lhotse if any(map(part.get, _SOURCE_KEYS)))
            elif any(map(config.get, _SOURCE_KEYS)):
                yield name, config
            elif 'manifest_filepath' not in config:  # as opposed to one that is switched off with null
                cause = "it was not checked, as it names no data in the way that an ASR recipe does"
                findings.append(Finding(name, cause, "Give its manifests to `nemo-doctor data`.", NOTE))


def _tokenizer(recipe: DictConfig, scratch: Path, findings: list[Finding]) -> Any:
    def given(key: str) -> Any:
        return OmegaConf.select(recipe, f'model.{key}', throw_on_resolution_failure=False)

    if given('tokenizer.type') == 'bpe' and (folder := given('tokenizer.dir')):
        try:
            return load_tokenizer(str(folder), scratch)
        except WrongCall:
            findings.append(
                Finding('model.tokenizer.dir', f"{folder} has no tokenizer.model that loads", "Correct it.")
            )
            return None
    if given('tokenizer') is None and (labels := given('labels')):
        return make_parser(
            list(labels), given('train_ds.parser') or 'en', do_normalize=bool(given('train_ds.normalize_transcripts'))
        )
    cause = "the tokens were not checked, as the recipe names neither one SentencePiece model nor labels"
    findings.append(Finding('model.tokenizer', cause, "To check them, give a model with --tokenizer.", NOTE))
    return None


def _ctc_subsampling(recipe: DictConfig) -> int:
    model = recipe.get('model') or {}
    has_ctc = 'aux_ctc' in model or ('decoder' in model and 'joint' not in model)
    factor = OmegaConf.select(recipe, 'model.encoder.subsampling_factor', throw_on_resolution_failure=False)
    return factor if has_ctc and isinstance(factor, int) else 1
