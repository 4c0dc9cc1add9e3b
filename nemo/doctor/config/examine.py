# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Checks each of a recipe's data sets, and puts the report together."""

from typing import Any

from omegaconf import DictConfig, ListConfig, OmegaConf

from nemo.core.shared_memory.limits import memory_limit
from nemo.core.utils.loader_setup import Purpose, current_purpose
from nemo.doctor.config.classic_plan import classic_plan
from nemo.doctor.config.keys import unread_keys
from nemo.doctor.config.lhotse_plan import lhotse_plan
from nemo.doctor.config.memory import GIB, own_size, project
from nemo.doctor.config.plan import Plan
from nemo.doctor.config.recipe import Ranks, one_line, sections_of, separate_sets, split_of
from nemo.doctor.config.rehearsal import Job, rehearse
from nemo.doctor.quiet import caught_warnings
from nemo.doctor.report import NOTE, Finding, Report, table

__all__ = ['examine']


_SOURCES = ('manifest_filepath', 'input_cfg', 'cuts_path', 'shar_path', 'hf_data_cfg', 'ds_item', 'multi_config')


def examine(recipe: DictConfig, devices: int | None, nodes: int | None, node_gib: float | None) -> Report:
    """Options that are None are taken from the recipe, or from this machine."""
    process = own_size()
    findings: list[Finding] = []
    trainer = _resolved('trainer', recipe.get('trainer') or DictConfig({}), findings) or {}
    ranks = Ranks(devices or _count(trainer, 'devices', findings), nodes or _count(trainer, 'num_nodes', findings))
    loaders = []
    for name, section in sections_of(recipe):
        keys: Any = OmegaConf.to_container(section)
        config = _resolved(name, section, findings)
        switches = {key: config.get(key) for key in ('use_lhotse', 'is_tarred') if config and key in keys}
        findings += unread_keys(name, keys | switches, OmegaConf.to_yaml(recipe))
        if config is not None and any(map(config.get, _SOURCES)):
            for part_name, part in separate_sets(name, config):
                if 'sample_rate' not in part:  # which some models and scripts supply
                    part.sample_rate = OmegaConf.select(recipe, 'model.sample_rate', default=16000)
                loaders.append((plan := _plan(part_name, part, ranks, trainer), part))
                findings += plan.findings

    plans = [plan for plan, _ in loaders]
    sections = [_section(recipe, key, findings) for key in ('exp_manager', 'model.optim')]
    findings += rehearse(Job(DictConfig(trainer), sections[0], sections[1], plans))

    limit = int(node_gib * GIB) if node_gib else memory_limit()
    memory = project(loaders, ranks.devices, process, 'spawn' in str(trainer.get('strategy')), limit)
    shown = ('name', 'kind', 'utterances', 'shards', 'batches', 'is_estimate', 'remark')
    facts = {**ranks._asdict(), 'loaders': [{key: vars(plan)[key] for key in shown} for plan in plans]}
    return Report(facts | memory.facts, [*_lines(plans, ranks), *memory.lines], [*findings, *memory.findings])


def _resolved(name: str, section: Any, findings: list[Finding]) -> Any:
    try:
        return OmegaConf.create(OmegaConf.to_container(section, resolve=True, throw_on_missing=True))
    except Exception as error:
        key = getattr(error, 'full_key', None) or name
        findings.append(Finding(key, str(error).splitlines()[0], f"Add {key}=... as an override, as the job must."))
        return None


def _section(recipe: DictConfig, key: str, findings: list[Finding]) -> DictConfig | None:
    section = OmegaConf.select(recipe, key, throw_on_resolution_failure=False)
    return _resolved(key, section, findings) if isinstance(section, DictConfig) else None


def _count(trainer: Any, key: str, findings: list[Finding]) -> int:
    value = trainer.get(key, 1 if key == 'num_nodes' else 'auto')
    if isinstance(value, ListConfig) or ',' in str(value):
        return max(1, len(value if isinstance(value, ListConfig) else value.strip(',').split(',')))
    if str(value).isdecimal() and int(value):
        return int(value)
    fix = f"Give the job's number with --{key.replace('_', '-')}."
    findings.append(Finding(f'trainer.{key}', f"{value} is not a number of ranks, and is taken as 1", fix, NOTE))
    return 1


def _plan(name: str, config: Any, ranks: Ranks, trainer: Any) -> Plan:
    split = split_of(name)
    token = current_purpose.set(Purpose(split, 'skip' if split == 'train' else None, frame_seconds=0.01))
    try:
        with caught_warnings() as warnings:
            if config.get('use_lhotse'):
                plan = lhotse_plan(name, config, ranks.world_size, trainer)
            else:
                plan = classic_plan(name, config, ranks.world_size)
    except Exception as error:  # the job would end with the same
        cause = f"its loader can't be built: {type(error).__name__}: {one_line(error)}"
        cause += f" ({one_line(warnings[-1])[:200]})" if warnings and 'no loader' in cause else ''
        fix = "Correct that key or file. `nemo-doctor data` lists all of a manifest's faults."
        return Plan(name, 'unknown', findings=[Finding(name, cause, fix)])
    finally:
        current_purpose.reset(token)
    limit = trainer.get(f"limit_{split.replace('validation', 'val')}_batches")
    if type(limit) is int and plan.batches and limit < max(plan.batches):
        plan.remark = f"{plan.remark} The trainer's limit ends each pass after {limit:,}.".strip()
    if plan.is_training and plan.batches and not any(plan.batches):
        plan.findings.append(Finding(name, "no rank gets a whole batch", "Lower batch_size, or turn drop_last off."))
    return plan


def _lines(plans: list[Plan], ranks: Ranks) -> list[str]:
    def spread(counts: list[int] | None) -> str:
        return ' to '.join(dict.fromkeys(f'{count:,}' for count in (min(counts), max(counts)))) if counts else '-'

    rows = [
        (
            plan.name,
            plan.kind,
            '-' if plan.utterances is None else plan.utterances,
            spread(plan.shards),
            "about " * bool(plan.is_estimate and plan.batches) + spread(plan.batches),
        )
        for plan in plans
    ]
    return [
        f"{ranks.world_size:,} rank(s): {ranks.devices} on each of {ranks.nodes:,} node(s).",
        '',
        *table(('Loader', 'Kind', 'Utterances', "A rank's shards", "A rank's batches"), *rows),
        *(f"{plan.name}: {plan.remark}" for plan in plans if plan.remark),
    ]
