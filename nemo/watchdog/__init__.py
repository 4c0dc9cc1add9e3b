# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Watches a Trainer's run from outside: each rank starts a small *monitor* process, and the monitors talk over TCP.

A thread could not do this. It stops while native code holds the GIL, and it dies with the rank whose workers it has to
end. Whatever a monitor imports uses the standard library alone, so that it starts at once and stays small.
"""
