# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Small problems for the transducer losses, and their answers, summed node by node in float64."""

import math
import random
from dataclasses import dataclass, field

import torch

KINDS = {'rnnt': {}, 'tdt': {'durations': [0, 1, 2, 3]}, 'multiblank': {'big_blank_durations': [2, 3]}}


@dataclass
class Problem:
    logits: torch.Tensor
    labels: torch.Tensor
    frames: list
    tokens: list
    blank: int
    settings: dict = field(default_factory=dict)

    @property
    def kind(self):
        if 'durations' in self.settings:
            return 'tdt'
        return 'multiblank' if 'big_blank_durations' in self.settings else 'rnnt'


def make_problem(kind='rnnt', frames=(5, 3), tokens=(2, 1), vocabulary=4, seed=0, **settings):
    settings = KINDS[kind] | settings
    blank = vocabulary + len(settings.get('big_blank_durations', ()))
    shape = len(frames), max(frames), max(tokens) + 1, blank + 1 + len(settings.get('durations', ()))
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(vocabulary, (len(frames), max(tokens)), generator=generator)
    return Problem(2 * torch.randn(shape, generator=generator), labels, list(frames), list(tokens), blank, settings)


def random_problem(seed, most_frames=9, most_tokens=5):
    """Any kind, any lengths and settings, and durations in any order. Some utterances have no path."""
    draw = random.Random(seed)
    kind, size = draw.choice(list(KINDS)), draw.randint(1, 3)
    settings = {'fastemit_lambda': draw.choice([0.0, 0.3]), 'clamp': draw.choice([-1.0, 0.05, 0.3])}
    if kind != 'rnnt':
        settings['sigma'] = draw.choice([0.0, 0.1])
    if kind == 'tdt':
        unusual = [draw.randint(1, 12), *draw.choices(range(5), k=draw.randint(0, 3))]
        settings['durations'] = draw.choice([[0, 1, 2, 4], [1, 2], unusual])
    if kind == 'multiblank':
        settings['big_blank_durations'] = draw.choices(range(1, 7), k=draw.randint(0, 3))
    frames = [draw.randint(1, most_frames) for _ in range(size)]
    tokens = [draw.randint(0, most_tokens) for _ in range(size)]
    return make_problem(kind, frames, tokens, draw.randint(1, 6), seed, **settings)


def path_sum(problem):
    """Each utterance's loss, and the gradient of their sum. With no path, the loss is inf and the gradient 0."""
    logits = problem.logits.detach().double().requires_grad_()
    losses, gradient = [], torch.zeros_like(logits)
    for index, (frames, tokens) in enumerate(zip(problem.frames, problem.tokens, strict=True)):
        total = _paths(logits[index, :frames, : tokens + 1], problem.labels[index, :tokens].tolist(), problem)
        losses.append(math.inf if total is None else -total.item() * (1 + problem.settings.get('fastemit_lambda', 0)))
        if total is not None:
            gradient -= torch.autograd.grad(total, logits)[0]
    bound = problem.settings.get('clamp', 0)
    return torch.tensor(losses, dtype=torch.float64), gradient.clamp(-bound, bound) if bound > 0 else gradient


def _paths(logits, labels, problem):
    """The log of the sum over all ways from the first node to the end, or None."""
    settings, frames = problem.settings, len(logits)
    durations = settings.get('durations')
    num_tokens = logits.shape[-1] - len(durations or ())
    to_the_end = {(frames, len(labels)): logits.new_zeros(())}
    for t, row in reversed(list(enumerate(logits.unbind()))):
        for u, node in reversed(list(enumerate(row.unbind()))):
            token = node[:num_tokens].log_softmax(0) - settings.get('sigma', 0)
            if durations:
                label_moves = list(zip(durations, node[num_tokens:].log_softmax(0), strict=True))
                moves = [(t + skip, u, token[problem.blank] + score) for skip, score in label_moves if skip > 0]
            else:
                label_moves, skips = [(0, 0)], [1, *settings.get('big_blank_durations', ())]
                moves = [(t + skip, u, token[problem.blank - which]) for which, skip in enumerate(skips)]
            if u < len(labels):
                label = token[labels[u]]
                label.register_hook(lambda gradient: gradient * (1 + settings.get('fastemit_lambda', 0)))
                moves += [(t + skip, u + 1, label + score) for skip, score in label_moves if t + skip < frames]
            if ways := [score + to_the_end[time, done] for time, done, score in moves if (time, done) in to_the_end]:
                to_the_end[t, u] = torch.stack(ways).logsumexp(0)
    return to_the_end.get((0, 0))
