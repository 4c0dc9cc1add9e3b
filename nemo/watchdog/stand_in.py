# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Has a rank say goodbye for a monitor that has failed.

A rank keeps a copy of its monitor's socket. So the socket closes without a word only when both have died.
"""

import socket
import threading
from contextlib import suppress

from nemo.watchdog.channel import Channel
from nemo.watchdog.peers import Link

__all__ = ['stand_in_for_monitor']


def stand_in_for_monitor(link: Link, rank: int) -> None:
    """Takes the socket over. Rank 0's listens, and the other monitors come back to it when they lose their peer."""
    own = socket.socket(fileno=link.descriptor)
    if rank:
        return _say_goodbye(own, rank)
    with suppress(RuntimeError):
        threading.Thread(target=_answer_callers, args=[own], name='nemo-watchdog-stand-in', daemon=True).start()
        return
    own.detach()  # without a thread, staying open still shows that the rank lives


def _answer_callers(listener: socket.socket) -> None:
    listener.setblocking(True)
    with suppress(OSError):
        while True:
            _say_goodbye(listener.accept()[0], 0)


def _say_goodbye(connection: socket.socket, rank: int) -> None:
    with connection, suppress(OSError):
        connection.settimeout(2)
        Channel(connection).send({'kind': 'goodbye', 'rank': rank, 'fate': "is not watched, as its watchdog failed"})
        connection.shutdown(socket.SHUT_WR)
        while connection.recv(2**16):  # closing with data unread would reset the connection, and lose the goodbye
            pass
