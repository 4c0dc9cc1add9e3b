# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Large manifests, and collections loaded from them."""

import json
import os
import random
from pathlib import Path

from tests.collections.asr import tone_corpus

SHARD = 100


def write_rows(path, rows):
    Path(path).write_text(''.join(json.dumps(row) + '\n' for row in rows))
    return str(path)


def large_manifest(path, count=5000, audio=None, seed=0):
    """Past the size from which a manifest is shared. Without `audio`, the files are those of a tarred set."""
    rng = random.Random(seed)
    texts = (' '.join(rng.choices(tone_corpus.WORDS, k=20)) for _ in range(count))
    rows = (
        {'audio_filepath': audio or f'u{n}.wav', 'duration': 0.5 + n % 50 / 100, 'text': text, 'shard_id': n // SHARD}
        for n, text in enumerate(texts)
    )
    return write_rows(path, rows)


def collection(manifests, parser=None, **options):
    from nemo.collections.common.parts.preprocessing import collections, parsers

    return collections.ASRAudioText(manifests, parser=parser or parsers.make_parser(), **options)


def held_snapshots(pid='self'):
    """The inodes of the shared manifests that a process holds."""
    links = (link for link in Path(f'/proc/{pid}/fd').iterdir() if link.exists())
    return {link.stat().st_ino for link in links if 'memfd:nemo-manifests' in os.readlink(link)}


def logged_warnings():
    """A list that fills with NeMo's warnings from now on."""
    import logging

    messages, handler = [], logging.Handler(logging.WARNING)
    handler.emit = lambda record: messages.append(record.getMessage())
    logging.getLogger('nemo_logger').addHandler(handler)
    return messages
