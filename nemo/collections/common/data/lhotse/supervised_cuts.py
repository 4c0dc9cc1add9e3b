# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Names a cut that has no transcript at all. Further on, only an empty list is known."""

from collections.abc import Iterable
from typing import Any

__all__ = ['require_supervisions']


def require_supervisions(cuts: Iterable[Any]) -> None:
    """Raises for the first such cut. Taking it for silence would teach the model to pass over speech."""
    for cut in cuts:
        if not cut.supervisions:
            raise ValueError(
                f"The cut {cut.id} has no supervision. Remove it, or give it one, with an empty text if it has no "
                "speech. Windows and truncation leave such cuts where keep_excessive_supervisions is false."
            )
