# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""The rows of a tarred manifest that are further segments of one member.

The converter stores a recording once, and lists its later segments as ``<name>-sub1``, ``<name>-sub2`` and so on.
"""

from collections.abc import Callable, Iterable
from typing import Any

__all__ = ['add_segments', 'member_of', 'with_segments']


def member_of(file_id: str) -> str:
    """The id without such a suffix."""
    member, _, number = file_id.rpartition('-sub')
    return member if member and number.isdecimal() else file_id


def with_segments(own: list[int], named: Iterable[int], offset_of: Callable[[int], Any]) -> list[int]:
    """The positions of a member's own rows, and of those named after it that are its segments.

    A file may really have such a name. Then its row has no offset, or starts at 0 as the member's own row does.
    """
    segments = [(position, offset) for position in named if (offset := offset_of(position)) is not None]
    has_start = bool(segments) and not all(map(offset_of, own))
    return sorted([*own, *(position for position, offset in segments if offset or not has_start)])


def add_segments(mapping: dict[str, list[int]], offset_of: Callable[[int], Any]) -> None:
    """Lists segments under their member's id too."""
    named: dict[str, list[int]] = {}
    for file_id, positions in mapping.items():
        if (member := member_of(file_id)) != file_id:
            named.setdefault(member, []).extend(positions)
    for member, positions in named.items():
        if positions := with_segments(mapping.get(member, []), positions, offset_of):
            mapping[member] = positions
