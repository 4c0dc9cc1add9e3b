# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Decodes predictions for a text metric."""

from typing import Any

from nemo.collections.asr.parts.submodules.ctc_decoding import AbstractCTCDecoding
from nemo.collections.asr.parts.submodules.multitask_decoding import AbstractMultiTaskDecoding
from nemo.collections.asr.parts.submodules.rnnt_decoding import AbstractRNNTDecoding

__all__ = ['DECODINGS', 'MetricDecoder']


DECODINGS = AbstractRNNTDecoding, AbstractCTCDecoding, AbstractMultiTaskDecoding


class MetricDecoder:
    """Uses the metric's present ``decoding``. Unlike a closure, it pickles, and in a copy it belongs to the copy."""

    def __init__(self, metric: Any, **options: Any) -> None:
        self._metric, self._options = metric, options

    def __call__(self, predictions: Any, predictions_lengths: Any, predictions_mask: Any, input_ids: Any) -> Any:
        decoding, options = self._metric.decoding, self._options
        if isinstance(decoding, AbstractCTCDecoding):
            inputs = {'decoder_outputs': predictions, 'decoder_lengths': predictions_lengths}
            fold = self._metric.fold_consecutive
            return decoding.ctc_decoder_predictions_tensor(**inputs, fold_consecutive=fold, **options)
        if isinstance(decoding, AbstractMultiTaskDecoding):
            inputs = {'encoder_hidden_states': predictions, 'encoder_input_mask': predictions_mask}
            options = {'return_hypotheses': False, **options}
            return decoding.decode_predictions_tensor(**inputs, decoder_input_ids=input_ids, **options)
        inputs = {'encoder_output': predictions, 'encoded_lengths': predictions_lengths}
        return decoding.rnnt_decoder_predictions_tensor(**inputs, **options)
