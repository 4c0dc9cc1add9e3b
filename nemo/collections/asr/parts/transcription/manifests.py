# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Replaces the manifests among the inputs of an inference call with their rows."""

from collections.abc import Iterable
from typing import Any

from nemo.collections.asr.parts.utils.manifest_utils import read_manifest
from nemo.collections.common.parts.preprocessing.manifest import get_full_path

__all__ = ['is_manifest', 'with_rows_of_manifests']


def is_manifest(item: object) -> bool:
    """Whether an input names a manifest, and not a recording."""
    return isinstance(item, str) and item.endswith(('.json', '.jsonl'))


def with_rows_of_manifests(inputs: Iterable[Any]) -> list[Any]:
    """The rows will be copied to another folder, so paths that are relative to their manifest are made whole."""
    expanded = []
    for item in inputs:
        if not is_manifest(item):
            expanded.append(item)
            continue
        for row in read_manifest(item):
            if row.get('audio_filepath'):
                row['audio_filepath'] = get_full_path(row['audio_filepath'], manifest_file=item)
            expanded.append(row)
    return expanded
