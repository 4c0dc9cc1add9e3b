# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Works out from the ranks' reports whom a stalled job waits for."""

from collections.abc import Iterable, Mapping
from itertools import groupby

from nemo.watchdog.channel import Message

__all__ = ['summary']


_MOST_GROUPS = 8
_MOST_DETAILS = 8


def summary(timeout: float, answers: Mapping[int, Message], absent: Mapping[int, str]) -> list[str]:
    """A headline, and a few lines for each group of ranks that are at the same place. Suspects come first."""
    verdict, suspects = _verdict(answers, absent)
    groups: dict[str, list[int]] = {}
    for rank in sorted(answers, key=lambda rank: (rank not in suspects, rank)):
        answer = answers[rank]
        waits = f"; waits in {answer['unfinished'][0]}" if answer['unfinished'] else ''
        groups.setdefault(f"{answer['position']}; at {answer['place']}{waits}", []).append(rank)
    lines = [f"Stall: no progress for {timeout:g} s. {verdict}".strip()]
    for words, ranks in list(groups.items())[:_MOST_GROUPS]:
        first = answers[ranks[0]]
        lines.append(f"{_named(ranks).capitalize()}: {words}")
        lines += [f"  {line}" for line in first['details'][:_MOST_DETAILS]]
        lines.append(f"  Report of rank {ranks[0]}: {first['report']}")
    if rest := [rank for ranks in list(groups.values())[_MOST_GROUPS:] for rank in ranks]:
        lines.append(f"For {_named(rest)}, see the reports.")
    return lines


def _verdict(answers: Mapping[int, Message], absent: Mapping[int, str]) -> tuple[str, set[int]]:
    fates: dict[str, list[int]] = {}
    for rank, fate in absent.items():
        fates.setdefault(fate, []).append(rank)
    missing = ' '.join(f"{_named(ranks).capitalize()}: {fate}." for fate, ranks in fates.items())
    waiting = {rank for rank, answer in answers.items() if answer['unfinished']}
    suspects = set(answers) - waiting
    if missing or len(answers) == 1:
        return missing, suspects
    if not waiting:
        return "No rank is known to wait in a collective.", suspects
    if not suspects:
        most = max(answer['entered'] for answer in answers.values())
        suspects = {rank for rank, answer in answers.items() if answer['entered'] < most}
    if suspects:
        return f"The others wait for {_named(suspects)}.", suspects
    if len({answer['unfinished'][0] for answer in answers.values()}) > 1:
        return "The ranks wait in collectives that don't match.", suspects
    return "All ranks wait in the same collective: suspect the network or a device.", suspects


def _named(ranks: Iterable[int]) -> str:
    """As in 'ranks 0-2, 5'."""
    ordered = sorted(ranks)
    runs = [[rank for _, rank in run] for _, run in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0])]
    listed = ', '.join(f'{run[0]}-{run[-1]}' if len(run) > 1 else str(run[0]) for run in runs)
    return f"rank{'s' * (len(ordered) > 1)} {listed}"
