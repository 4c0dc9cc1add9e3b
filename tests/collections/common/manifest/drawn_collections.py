# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Seeded manifests with every kind of row, read with every kind of parser and filter."""

import json
import os
import random
import tempfile
from pathlib import Path

from tests.collections.asr import tone_corpus

_PATHS = [
    '/data/a{}.wav',
    'here{}.wav',
    'sub/b{}.x.flac',
    '~/c{}',
    '.d{}',
    '..e{}.wav',
    'é{}.wav',
    '/v1.0/f{}',
    'g{}.',
]
_TEXTS = ['do re', '', ' Mi  FA ', 'sol 12 la', 'ré ½ 你好', 'line\u2028break', 'a "quoted" \\ }', '9' * 40]
_EXTRAS = {
    'offset': [0, 1.5, None],
    'speaker': [3, 'ann', [1, 2], float('nan')],
    'orig_sample_rate': [8000],
    'token_labels': [[1, 2, 3], [], None],
    'score': [float('inf'), {'deep': [{}]}, 10**30],
    'rttm_filepath': ['a.rttm', None],
    'normalized_text': ['other'],
    'shard_id': [0, 1, '2', 1.5],
}
PARSERS = ('base', 'en', 'bpe', 'aggregate', 'custom')


def _row(rng, folder, oddness):
    row = {'audio_filepath': rng.choice(_PATHS).format(rng.randrange(6)), 'duration': rng.choice([1, 2.5, 3.25, 4.0])}
    row.update(text=rng.choice(_TEXTS), lang=rng.choice(['en', 'de']))
    row.update((key, rng.choice(values)) for key, values in _EXTRAS.items() if rng.random() < oddness)
    if rng.random() < oddness:
        row['audio_filename'] = f'named{rng.randrange(3)}.wav'
    if rng.random() < oddness:
        del row['text']
        if rng.random() < 0.5:
            row['text_filepath'] = str(folder / 'words.txt')
    return row


def _write(path, rng, rows):
    lines = [json.dumps(row, ensure_ascii=rng.random() < 0.5) for row in rows]
    gap = rng.choice(['\n', '\n', '\r\n', '\n\n', ' \n'])
    path.write_bytes((gap.join(lines) + rng.choice(['', gap])).encode())
    return str(path)


def _parser(kind, folder):
    from nemo.collections.asr.data.audio_to_text import AudioToBPEDataset
    from nemo.collections.common import tokenizers
    from nemo.collections.common.parts.preprocessing import parsers

    if kind == 'custom':
        calls = iter(range(10**6))
        return lambda text: None if 'sol' in text else (next(calls), len(text))
    if kind in ('base', 'en'):
        return parsers.make_parser(list(' abcdefghilmnorst'), kind)
    tokenizer = tokenizers.SentencePieceTokenizer(str(tone_corpus.write_tokenizer(Path('pieces')) / 'tokenizer.model'))
    if kind == 'aggregate':
        tokenizer = tokenizers.AggregateTokenizer({'en': tokenizer, 'de': tokenizer})
    (folder / 'none.json').touch()
    return AudioToBPEDataset(str(folder / 'none.json'), tokenizer, 8000).manifest_processor.parser


def _own_parse(line, manifest):
    row = json.loads(line)
    fields = dict.fromkeys(['offset', 'orig_sr', 'token_labels'])
    speaker = range(3) if row['duration'] > 3 else os.path.basename(manifest)
    return fields | {
        'audio_file': 'x.wav',
        'text': 'do',
        'speaker': speaker,
        'lang': 'en',
        'duration': row['duration'],
    }


def drawn_collection(seed, root):
    """Everything that can be read of one collection, as text, so that types and NaN compare too."""
    from nemo.collections.common.parts.preprocessing.collections import ASRAudioText

    rng, folder = random.Random(seed), Path(tempfile.mkdtemp(dir=root))
    (folder / 'here1.wav').touch()
    (folder / 'words.txt').write_text('la\nti')
    oddness = rng.choice([0, 0.02, 0.3])
    sizes = [rng.choice([0, 1, 7, 40, 40, 1100]) for _ in range(rng.randint(1, 3))]
    manifests = [
        _write(folder / f'{index}.json', rng, [_row(rng, folder, oddness) for _ in range(size)])
        for index, size in enumerate(sizes)
    ]
    made = ASRAudioText(
        manifests,
        parse_func=rng.choice([None] * 5 + [_own_parse]),
        parser=_parser(PARSERS[seed % len(PARSERS)], folder),
        min_duration=rng.choice([None, 0, 2.5]),
        max_duration=rng.choice([None, 3.25]),
        max_number=rng.choice([None, 0, 0, 1, 9, 1030]),
        do_sort_by_duration=rng.random() < 0.4,
        index_by_file_id=rng.random() < 0.5,
    )
    (folder / 'words.txt').unlink()
    seen = [len(made), *made, made.data[-2:], made.data[::-7], list(getattr(made, 'mapping', {}).items())]
    return [repr(part).replace(str(folder), '') for part in seen]


def drawn_collections(seeds, root, **variables):
    os.environ.update(variables)
    return [drawn_collection(seed, root) for seed in seeds]
