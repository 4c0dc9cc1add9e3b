# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""A released decorator that NeMo's datasets no longer need."""

import functools
from collections.abc import Callable
from typing import Any

__all__ = ['picklable_method']


def picklable_method(decorated: Any) -> Callable[..., Any]:
    """Hides a wrapt decorator, such as ``typecheck``, behind a plain method. wrapt's bound methods don't pickle."""

    @functools.wraps(decorated.__wrapped__)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return decorated.__get__(self, type(self))(*args, **kwargs)

    return method
