# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Messages between a rank and its monitor, and between monitors: a JSON object on each line."""

import json
import socket
from typing import Any

__all__ = ['Channel', 'Message']


Message = dict[str, Any]
_LONGEST = 2**22


class Channel:
    """A socket that carries messages. It never raises: the other side may die, and ``receive`` then says so."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection, self._unread, self._is_heard = connection, b'', True
        self.was_closed = False  # by the other side's process, and not by a timeout or a bad message

    def fileno(self) -> int:
        """The socket's descriptor, for a selector."""
        return self.connection.fileno()

    def send(self, message: Message) -> None:
        """Sends a message. Gives up on a side that has stopped reading, if the socket has a timeout."""
        try:
            if self._is_heard:
                self.connection.sendall(json.dumps(message).encode() + b'\n', socket.MSG_NOSIGNAL)
        except TimeoutError:
            self._is_heard = False  # closing would tell the other side that this one has died
        except OSError:
            pass  # what the other side sent before it closed is still to be read

    def receive(self) -> list[Message] | None:
        """The messages that one read completes. None if the other side has closed, or sends something else."""
        try:
            data = self.connection.recv(2**16)
            *lines, self._unread = (self._unread + data).split(b'\n')
            messages = [json.loads(line) for line in lines]
        except (OSError, ValueError, RecursionError) as error:
            self.was_closed = isinstance(error, ConnectionError)
            return None
        self.was_closed = not data
        is_sound = all(isinstance(message, dict) and 'kind' in message for message in messages)
        return messages if data and is_sound and len(self._unread) < _LONGEST else None
