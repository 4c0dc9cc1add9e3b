# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Puts the notes of a rank and its workers into words, and names the file that a worker died on."""

from nemo.watchdog.channel import Message
from nemo.watchdog.current_files.table import (
    MAIN,
    NO_BATCH,
    OTHER,
    READING,
    SIZE,
    STREAM,
    UNFINISHED,
    Notes,
    all_notes,
)
from nemo.watchdog.heartbeat import nameless_file
from nemo.watchdog.plugin import Plugin
from nemo.watchdog.processes import Process

__all__ = ['NameFiles']


# An older death has nothing to do with a failure: torch ends slow workers at the end of an epoch, too.
_RECENT_SECONDS = 60
_FEW = 3


class NameFiles(Plugin):
    """The plugin that names audio files. Names are quoted, so that none can pass for a log line or a terminal code."""

    def open_in_rank(self) -> list[int]:
        from nemo.watchdog.current_files.record import start_noting

        self.descriptor = nameless_file(SIZE)
        start_noting(self.descriptor)
        return [self.descriptor]

    def close_in_rank(self) -> None:
        from nemo.watchdog.current_files.record import stop_noting

        stop_noting()

    def start(self) -> None:
        self._deaths: dict[Process, tuple[float, str]] = {}

    def tick(self) -> None:
        monitor, everyone = self.monitor, all_notes(self.descriptor)
        for notes in everyone:
            owner = notes.owner
            if owner.pid == monitor.process.pid or notes.has_signed_off or owner in self._deaths or owner.is_alive():
                continue
            words = f"A loader worker (pid {owner.pid}) of rank {monitor.rank} {owner.fate()}: it was {_doing(notes)}."
            self._deaths[owner] = monitor.clock, words
        self._deaths = {notes.owner: self._deaths[notes.owner] for notes in everyone if notes.owner in self._deaths}

    def hear(self, message: Message) -> None:
        if message['kind'] == 'left' and message['has_failed'] and (deaths := self._recent_deaths()):
            self.monitor.say(*deaths)

    def describe(self, at_length: bool) -> list[str]:
        lines, everyone = self._recent_deaths(), all_notes(self.descriptor)
        live = [notes for notes in everyone[1:] if notes.owner.is_alive()]
        for notes in sorted([everyone[0], *live], key=lambda notes: not _is_at_work(notes)):
            who = "The rank itself" if notes is everyone[0] else f"Loader worker (pid {notes.owner.pid})"
            if at_length or _is_at_work(notes) or notes.field(STREAM)[1]:
                lines.append(f"{who}: {_doing(notes, None if at_length else _FEW)}")
        if (key := everyone[0].key_in_use()) != NO_BATCH:
            alike = dict.fromkeys(tuple(names) for notes in everyone for names in notes.batches(key))
            if listed := '; or '.join(_listed(names, None if at_length else _FEW) for names in alike):
                lines.append(f"Files of the batch that the rank took last: {listed}")
        return lines

    def _recent_deaths(self) -> list[str]:
        self.tick()
        return [words for when, words in self._deaths.values() if self.monitor.clock - when < _RECENT_SECONDS]


def _is_at_work(notes: Notes) -> bool:
    return READING in (notes.field(MAIN)[0], notes.field(OTHER)[0]) or any(notes.batches(UNFINISHED))


def _doing(notes: Notes, most: int | None = None) -> str:
    (state, name), (other_state, other), stream = notes.field(MAIN), notes.field(OTHER), notes.field(STREAM)[1]
    if state == READING:
        words = f"reading {name!r}"
    elif unfinished := next(notes.batches(UNFINISHED), None):
        words = f"making a batch of {_listed(unfinished, most)}"
    else:
        words = f"done with {name!r}" if name else "not yet at any audio"
    if other_state == READING:
        words += f", with another thread reading {other!r}"
    return words + (f", and last opened the shard or manifest {stream!r}" if stream else '')


def _listed(names: list[str] | tuple[str, ...], most: int | None) -> str:
    shown = names[:most]
    return ', '.join(map(repr, shown)) + (f" and {len(names) - len(shown)} more" if len(shown) < len(names) else '')
