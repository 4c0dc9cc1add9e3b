# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Says at set-up which package an option of a Lhotse loader lacks. Later, the audio would get the blame."""

from typing import Any

from lhotse.utils import is_module_available
from omegaconf import DictConfig

__all__ = ['require_packages']


def require_packages(config: Any) -> None:
    """Raises an ImportError with the line to install."""
    for part in config.values() if config.get('multi_config') else ():
        if isinstance(part, DictConfig):
            require_packages(part)
    normalises = config.get('concatenate_samples') and config.get('db_norm', 'the default') is not None
    if normalises and not is_module_available('pyloudnorm'):
        raise ImportError(
            "concatenate_samples normalises loudness to db_norm, which needs pyloudnorm. "
            "Run `pip install pyloudnorm`, or set db_norm=null."
        )
    makes_up_responses = config.get('rir_enabled') and config.get('rir_prob') != 0 and config.get('rir_path') is None
    if makes_up_responses and not is_module_available('torchaudio'):
        raise ImportError(
            "rir_enabled without rir_path makes up its impulse responses, which needs torchaudio. "
            "Run `pip install torchaudio`, or set rir_path."
        )
