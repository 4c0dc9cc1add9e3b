# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Compiled flex attention. Calling ``torch.compile`` imports the compiler, which is slow, so that waits for a use."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch.nn.attention.flex_attention import flex_attention

__all__ = ['flex_attention_compiled']


def flex_attention_compiled(*args: Any, **kwargs: Any) -> Any:
    """Takes the arguments of ``flex_attention``. In a model that is compiled whole, it joins that graph."""
    if torch.compiler.is_dynamo_compiling():
        return flex_attention(*args, **kwargs)
    return _compiled()(*args, **kwargs)


@cache
def _compiled() -> Callable[..., Any]:
    return torch.compile(flex_attention, dynamic=True)
