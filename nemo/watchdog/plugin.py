# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""The interface through which a monitor is given its tasks, such as reporting stalls."""

from typing import TYPE_CHECKING

from nemo.watchdog.channel import Message

if TYPE_CHECKING:
    from nemo.watchdog.monitor import Monitor

__all__ = ['Plugin']


class Plugin:
    """One task of a monitor.

    For each run, a copy is opened in the rank and then pickled to the monitor. Its module may not import torch.
    """

    monitor: 'Monitor'

    def open_in_rank(self) -> list[int]:
        """Returns new descriptors for the monitor to inherit. They are closed for it after the run."""
        return []

    def close_in_rank(self) -> None:
        """Undoes ``open_in_rank``."""

    def after_signals_were_reset(self) -> None:
        """Lightning resets every signal's handler in the rank, before the last hooks of a fit."""

    def answer_in_rank(self, question: Message) -> Message | None:
        """Runs on a thread of the rank, for ``Monitor.ask``. None leaves the question to another plugin."""
        return None

    def start(self) -> None:
        """Sets up the state for a run. This and the methods below run in the monitor."""

    def tick(self) -> None:
        """Does the periodic work, about twice a second."""

    def hear(self, message: Message) -> None:
        """Handles a message from the rank or from any monitor."""

    def is_busy(self) -> bool:
        """Whether the monitor has to stay, though its rank has left the run."""
        return False

    def describe(self, at_length: bool) -> list[str]:
        """Lines on the rank, for another plugin's message or report."""
        return []
