# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from tests.collections.asr.fine_tuning.kit import build, check_each
from tests.collections.asr.transcription.kit import files_of

pytestmark = pytest.mark.integration

ENCODER = {
    'causal_downsampling': True,
    'att_context_style': 'chunked_limited',
    'conv_context_size': 'causal',
    'conv_norm_type': 'layer_norm',
}


def streaming_model(context):
    return build('ctc', encoder=ENCODER | {'att_context_size': context}, preprocessor={'normalize': 'NA'}).eval()


def stream(context, files):
    import torch

    from nemo.collections.asr.parts.utils.streaming_utils import CacheAwareStreamingAudioBuffer

    model = streaming_model(context)
    names = 'cache_last_channel', 'cache_last_time', 'cache_last_channel_len'
    for path in files:
        buffer, frames = CacheAwareStreamingAudioBuffer(model), []
        buffer.append_audio_file(path)
        cache = model.encoder.get_initial_cache_state(batch_size=1)
        offline, length = model.encoder(audio_signal=buffer.buffer, length=buffer.streams_length)
        for step, (chunk, lengths) in enumerate(buffer):
            output, count, *cache = model.encoder.cache_aware_stream_step(
                processed_signal=chunk,
                processed_signal_length=lengths,
                keep_all_outputs=buffer.is_buffer_empty(),
                drop_extra_pre_encoded=model.encoder.streaming_cfg.drop_extra_pre_encoded if step else 0,
                **dict(zip(names, cache, strict=True)),
            )
            frames.append(output[..., :count])
        assert sum(part.shape[-1] for part in frames) == length, 'the last frame is missing'
        torch.testing.assert_close(torch.cat(frames, -1), offline[..., :length], atol=1e-4, rtol=0)


def test_streamed_file_has_every_frame(corpus):
    check_each(stream, [[12, 1], [12, 3]], files_of(corpus.rows))


def feed_live(context):
    import torch

    from nemo.collections.asr.parts.utils.streaming_utils import CacheAwareStreamingAudioBuffer

    buffer, read = CacheAwareStreamingAudioBuffer(streaming_model(context)), []
    for step in range(3):
        buffer.append_processed_signal(torch.ones(1, 16, 16), stream_id=0 if step else -1)
        read += [int(length) for _, length in buffer]
    buffer.is_complete = True
    assert read + [int(length) for _, length in buffer] == [9, 9 + 16, 9 + 16, 9 + 7]


def test_live_audio_waits_for_more():
    check_each(feed_live, [[12, 1]])
