# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Opens the sockets that join the monitors. Rank 0's port and a secret go through the process group's store."""

import json
import os
import re
import secrets
import socket
from datetime import timedelta
from typing import Any

import torch

from nemo.watchdog.channel import Channel
from nemo.watchdog.peers import Link

__all__ = ['is_in_a_group', 'open_link']


_CONNECT_SECONDS = 10
_STORE_WAIT = timedelta(seconds=60)


def is_in_a_group() -> bool:
    """Whether this process has met the other ranks."""
    distributed = torch.distributed
    return distributed.is_available() and distributed.is_initialized()


def open_link(rank: int, world_size: int, nodes: int) -> Link:
    """Opens this rank's socket. Call it on all ranks, after a barrier.

    Raises:
        OSError, RuntimeError: If rank 0 can't listen, or can't be reached.
    """
    if not is_in_a_group():
        raise RuntimeError("there is no process group")
    store = torch.distributed.distributed_c10d._get_default_store()
    return _connect(store, rank) if rank else _listen(store, world_size, nodes)


def _listen(store: Any, world_size: int, nodes: int) -> Link:
    host = os.environ.get('MASTER_ADDR') or socket.gethostname()
    offer = None
    try:
        if nodes == 1 or re.fullmatch(r'localhost|::1|127\.[\d.]+', host):
            host, listener = '127.0.0.1', socket.create_server(('127.0.0.1', 0), backlog=world_size)
        else:
            both = socket.has_dualstack_ipv6()
            family = socket.AF_INET6 if both else socket.AF_INET
            listener = socket.create_server(('', 0), family=family, backlog=world_size, dualstack_ipv6=both)
        offer = host, listener.getsockname()[1], (secret := secrets.token_hex(16))
    finally:
        for rank in range(1, world_size):
            store.set(_key(rank), json.dumps(offer))
    return Link(listener.detach(), secret)


def _connect(store: Any, rank: int) -> Link:
    store.wait([_key(rank)], _STORE_WAIT)
    offer = json.loads(store.get(_key(rank)))
    store.delete_key(_key(rank))  # the store outlives this run
    if offer is None:
        raise RuntimeError("rank 0 could not open a port")
    host, port, secret = offer
    connection = socket.create_connection((host, port), _CONNECT_SECONDS)
    Channel(connection).send({'kind': 'hello', 'rank': rank, 'secret': secret})
    return Link(connection.detach(), secret)


def _key(rank: int) -> str:
    return f'nemo_watchdog/{rank}'
