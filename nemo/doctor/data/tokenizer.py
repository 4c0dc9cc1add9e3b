# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Opens the tokenizer that ``--tokenizer`` names."""

import tarfile
from pathlib import Path

from nemo.collections.asr.data.audio_to_text import TokenizerWrapper
from nemo.collections.common.tokenizers import SentencePieceTokenizer
from nemo.doctor.report import WrongCall

__all__ = ['load_tokenizer']


_NAME = 'tokenizer.model'


def load_tokenizer(argument: str, scratch: Path) -> TokenizerWrapper:
    """As the data sets call it.

    Raises:
        WrongCall: If that is not one SentencePiece model.
    """
    path = Path(argument).expanduser()
    try:
        if path.suffix == '.nemo':
            path = _unpacked(path, scratch / _NAME)
        return TokenizerWrapper(SentencePieceTokenizer(str(path / _NAME if path.is_dir() else path)))
    except (OSError, RuntimeError, ValueError, tarfile.TarError) as error:
        raise WrongCall(
            f"--tokenizer {argument} can't be used ({error}). Give a SentencePiece model, a folder with {_NAME}, "
            "or a .nemo file with one tokenizer."
        ) from None


def _unpacked(archive: Path, target: Path) -> Path:
    with tarfile.open(archive) as tar:
        files = [file for member in tar if member.name.endswith(_NAME) and (file := tar.extractfile(member))]
        if len(files) != 1:
            raise ValueError(f"it holds {len(files)} of them")
        target.write_bytes(files[0].read())
    return target
