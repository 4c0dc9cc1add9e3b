# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""The Trainer's side of skipping bad utterances: the report, the metrics, and ranks that stay in step."""
