"""The measurements. Each takes a case, a side and a device, and gives its figures by name."""

import statistics
import sys
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from benchmarks.joint.cases import WIDTH, Case, build_model, make_batch
from benchmarks.loss import peak_bytes, seconds

MOST_REPEATS, MOST_SECONDS = 5, 5
SMALL = [(12, 4), (9, 3)]
SAMPLES_PER_FRAME = 1280

Figures = dict[str, float]


def joint_cost(case: Case, side: str, device: str) -> Figures:
    """Time over that of the three matrix products that a dense joint needs outside the padding, and peak memory."""
    model = build_model(case, side).to(device)
    _gradients(model, make_batch(model, replace(case, is_aligned=False), SMALL))  # loads and compiles what it needs
    step = partial(_gradients, model, make_batch(model, case, case.lengths))
    cells = sum(frames * (tokens + 1) for frames, tokens in case.lengths)
    peaks: list[int] = []
    times = [seconds(lambda: peaks.append(peak_bytes(step, device)), device)]
    ratios = [times[0] / _product_seconds(cells, case.tokens, device)]
    while len(times) < MOST_REPEATS and sum(times) < MOST_SECONDS:
        times.append(seconds(step, device))
        ratios.append(times[-1] / _product_seconds(cells, case.tokens, device))
    return {"time": statistics.median(ratios), "memory": peaks[0] / 1e6}


def gradient_error(case: Case, side: str, device: str) -> Figures:
    """The worst relative error of any tensor's gradient, against the same joint in float64 without tiles."""
    found = []
    for one_side, dtype in (side, torch.float32), ("dense", torch.float64):
        model = build_model(case, one_side, dropout=0.0).to(device, dtype)
        model.joint.joint_net[0] = torch.nn.ReLU() if case.is_aligned else torch.nn.Tanh()
        found.append(_gradients(model, make_batch(model, case, [(80, 20), (50, 16)])))
    return {"error": max(float((ours - true).norm() / true.norm()) for ours, true in zip(*found, strict=True))}


def launches(case: Case, side: str, device: str) -> Figures:
    """Operators and host syncs on the simulated GPU, which this process then keeps."""
    from tests.multirank import simulated_gpu

    simulated_gpu.start()
    if side == "dense":  # as without Triton
        del sys.modules["nemo.collections.asr.parts.transducer_loss.triton_kernels"]
        sys.modules["triton"] = None  # type: ignore[assignment]
    model = build_model(case, side).to("cuda")
    _gradients(model, make_batch(model, case, SMALL))
    batch = make_batch(model, case, case.lengths)
    before = simulated_gpu.costs.copy()
    _gradients(model, batch)
    cost = simulated_gpu.costs - before
    return {"launches": cost.launches.total(), "syncs": cost.syncs.total()}


def decoding(case: Case, side: str, device: str) -> Figures:
    """The time of the fused joint's WER over that of the metric on the whole batch."""
    model = build_model(case, side).to(device).eval()
    batch = make_batch(model, case, case.lengths)
    model.joint.pred.weight.data.zero_()  # the planted weights know nothing of the real decoder
    inputs = [batch[name] for name in ("encoder_outputs", "encoder_lengths", "transcripts", "transcript_lengths")]
    fused = partial(model.joint, **batch | {"decoder_outputs": None}, compute_wer=True)
    with torch.no_grad():
        pairs = [(seconds(fused, device), seconds(partial(model.wer.update, *inputs), device)) for _ in range(7)]
    return {"time": statistics.median(ours / unfused for ours, unfused in pairs)}


def training_step(case: Case, side: str, device: str) -> Figures:
    """Forward, backward and AdamW for a whole model. The peak is above the weights and the optimiser's state."""
    model = build_model(case, side, is_whole=True).to(device)
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-6)

    def step(lengths: list[tuple[int, int]]) -> None:
        frames, tokens = torch.tensor(lengths, device=device).T.contiguous()
        audio = torch.randn(len(lengths), SAMPLES_PER_FRAME * int(frames.max()), device=device)
        labels = torch.randint(case.tokens - 1, (len(lengths), int(tokens.max())), device=device)
        encoded, frames = model(input_signal=audio, input_signal_length=SAMPLES_PER_FRAME * frames)
        decoded = model.decoder(targets=labels, target_length=tokens)[0]
        integers = {"encoder_lengths": frames, "transcripts": labels, "transcript_lengths": tokens}
        model.joint(encoder_outputs=encoded, decoder_outputs=decoded, **integers)[0].backward()
        optimiser.step()
        optimiser.zero_grad(set_to_none=False)

    step(SMALL)
    peaks: list[int] = []
    taken = seconds(lambda: peaks.append(peak_bytes(partial(step, case.lengths), device)), device)
    return {"seconds": taken, "memory": peaks[0] / 1e6}


def _gradients(model: Any, batch: dict[str, torch.Tensor]) -> tuple[torch.Tensor, ...]:
    leaves = [batch["encoder_outputs"], batch["decoder_outputs"], *model.joint.parameters()]
    return torch.autograd.grad(model.joint(**batch)[0], leaves)


def _product_seconds(cells: int, outputs: int, device: str) -> float:
    rows, rounds = (1024, max(1, 4200 // outputs)) if device == "cpu" else (cells, 4)
    hidden, weight = torch.randn(rows, WIDTH, device=device), torch.randn(outputs, WIDTH, device=device)
    logits, d_hidden, d_weight = hidden @ weight.T, hidden.clone(), weight.clone()

    def products() -> None:
        for _ in range(rounds):
            torch.mm(hidden, weight.T, out=logits)
            torch.mm(logits, weight, out=d_hidden)
            d_weight.addmm_(logits.T, hidden)

    seconds(lambda: None, device)  # waits for a GPU to finish the above
    return seconds(products, device) * cells / rows / rounds
