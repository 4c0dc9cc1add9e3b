# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Joins the monitors in a star around rank 0's. It needs no collective, no shared folder and no live rank."""

import hmac
import selectors
import socket
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from nemo.watchdog.channel import Channel, Message

__all__ = ['Link', 'Peers']


_SEND_SECONDS = 2


@dataclass
class Link:
    """A monitor's socket, which its rank has opened: rank 0's listens, and any other is connected to that."""

    descriptor: int
    secret: str


class Peers:
    """One monitor's connections to the others.

    Each message has its sender's ``rank``. One of kind ``lost`` stands for a rank that died with its monitor.
    """

    def __init__(self, rank: int, link: Link | None, selector: selectors.BaseSelector) -> None:
        self._rank, self._selector, self._secret = rank, selector, link.secret if link else ''
        self._ranks: dict[Channel, int | None] = {}  # None until it has given the secret
        self._own: list[Message] = []
        self._told: dict[str, Message] = {}  # the first of each kind, for a monitor that joins late
        self._listener: socket.socket | None = None
        self._call_back: Any = None  # rank 0's address, until it has been used
        if link and rank:
            connection = socket.socket(fileno=link.descriptor)
            with suppress(OSError):
                self._call_back = connection.getpeername()[:2]
            self._add(connection, 0)
        elif link:
            self._listener = socket.socket(fileno=link.descriptor)
            self._listener.setblocking(False)
            selector.register(self._listener, selectors.EVENT_READ)

    @property
    def connected(self) -> set[int]:
        """The ranks that this monitor talks to directly."""
        return {rank for rank in self._ranks.values() if rank is not None}

    def tell_all(self, kind: str, **content: Any) -> None:
        """Sends a message to every monitor, this one included."""
        message = {'kind': kind, 'rank': self._rank, 'to_all': True, **content}
        self._own.append(message)
        self._send(message)

    def tell_neighbours(self, kind: str, **content: Any) -> None:
        """Sends a message from rank 0 to all others, or from another to rank 0."""
        self._send({'kind': kind, 'rank': self._rank, **content})

    def own_messages(self) -> Iterator[Message]:
        """What this monitor has told all."""
        while self._own:
            yield self._own.pop(0)

    def read(self, source: Any) -> Iterator[Message]:
        """Serves a socket that the selector has found ready."""
        if source is self._listener:
            self._accept()
            return
        messages = source.receive()
        for message in messages or ():
            if self._ranks[source] is None:
                if not hmac.compare_digest(ascii(message.get('secret')), ascii(self._secret)):
                    self._drop(source)
                    return
                self._ranks[source] = message['rank']
                for told in self._told.values():
                    source.send(told)
                continue
            if message.get('to_all'):
                self._send(message, but=source)
            yield message
            if message['kind'] == 'goodbye':
                self._drop(source)
                return
        if messages is None and (rank := self._drop(source)) is not None and source.was_closed and self._is_dead(rank):
            self._send(lost := {'kind': 'lost', 'rank': rank})
            yield lost

    def close(self, fate: str) -> None:
        """Says what became of the rank, also to monitors that a short run has left no time to greet."""
        self._accept()
        for key, _ in self._selector.select(0):
            if isinstance(key.fileobj, Channel) and self._ranks.get(key.fileobj, 0) is None:
                list(self.read(key.fileobj))
        for channel, rank in list(self._ranks.items()):
            channel.send({'kind': 'goodbye', 'rank': self._rank, 'fate': "has left" if rank is None else fate})
            self._drop(channel)

    def _send(self, message: Message, but: Channel | None = None) -> None:
        if message.get('to_all'):
            self._told.setdefault(message['kind'], message)
        for channel, rank in self._ranks.items():
            if rank is not None and channel is not but:
                channel.send(message)

    def _is_dead(self, rank: int) -> bool:
        """Each rank holds a copy of its own socket. But rank 0's only listens, and so has to be called."""
        address, self._call_back = self._call_back, None
        if rank or address is None:
            return True
        try:
            connection = socket.create_connection(address, _SEND_SECONDS)
        except OSError as error:
            return isinstance(error, ConnectionError)
        Channel(connection).send({'kind': 'hello', 'rank': self._rank, 'secret': self._secret})
        self._add(connection, 0)
        return False

    def _accept(self) -> None:
        with suppress(OSError):
            while self._listener:
                self._add(self._listener.accept()[0], None)

    def _add(self, connection: socket.socket, rank: int | None) -> None:
        connection.settimeout(_SEND_SECONDS)
        self._ranks[channel := Channel(connection)] = rank
        self._selector.register(channel, selectors.EVENT_READ)

    def _drop(self, channel: Channel) -> int | None:
        self._selector.unregister(channel)
        channel.connection.close()
        return self._ranks.pop(channel)
