# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Puts off a slow import until its first use, and keeps its name at the top of the importing module."""

import importlib
from typing import Any

__all__ = ['DeferredImport']


class DeferredImport:
    """Stands in for a module, or for a function or class in one that is only ever called."""

    _module, _name = '', ''  # so that `copy` can probe an instance that it hasn't filled yet

    def __init__(self, module: str, name: str = '') -> None:
        self._module, self._name = module, name

    def __getattr__(self, attribute: str) -> Any:
        if not self._module:
            raise AttributeError(attribute)
        return getattr(self._imported(), attribute)

    def __call__(self, *args: object, **kwargs: object) -> Any:
        return self._imported()(*args, **kwargs)

    def _imported(self) -> Any:
        module = importlib.import_module(self._module)
        return getattr(module, self._name) if self._name else module
