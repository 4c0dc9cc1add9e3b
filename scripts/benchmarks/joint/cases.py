"""Models and batches. The joint is that of the FastConformer recipes: 640 wide, with ReLU and dropout 0.2."""

import math
from dataclasses import dataclass
from typing import Any

import torch

WIDTH = 640
LENGTHS = [(200, 50), (150, 36), (180, 44), (120, 28)]  # frames and tokens
DURATIONS = [0, 1, 2, 3, 4]
MODULES = "nemo.collections.asr.modules."
FAST_CONFORMER = {"n_layers": 17, "d_model": 512, "n_heads": 8, "subsampling_conv_channels": 256}
UNITS_PER_TOKEN, MARGIN = 8, 3.0


@dataclass(frozen=True)
class Case:
    """`kind` is RNNT, TDT, HAT or adapter, and `tokens` counts the blank."""

    kind: str
    tokens: int
    size: int
    is_aligned: bool = False

    @property
    def lengths(self) -> list[tuple[int, int]]:
        return [LENGTHS[index % len(LENGTHS)] for index in range(self.size)]

    def __str__(self) -> str:
        return f"{self.kind}, V={self.tokens}, B={self.size}, {'aligned' if self.is_aligned else 'untrained'}"


def build_model(case: Case, side: str, dropout: float = 0.2, is_whole: bool = False) -> Any:
    """The sides "tiles" and "dense" take the lattice loss on any device. The others keep the usual loss names."""
    from omegaconf import OmegaConf

    from nemo.collections.asr.models import EncDecRNNTModel
    from nemo.collections.common.parts.adapter_modules import LinearAdapterConfig

    is_tdt = case.kind == "TDT"
    encoder = FAST_CONFORMER if is_whole else {"n_layers": 1, "d_model": 16, "feat_out": WIDTH}
    subsampling = {"subsampling": "dw_striding", "subsampling_factor": 8, "conv_kernel_size": 9}
    loss = {"loss_name": "tdt", "tdt_kwargs": {"durations": DURATIONS, "sigma": 0.02}} if is_tdt else {}
    config = {
        "labels": [chr(0x4E00 + index) for index in range(case.tokens - 1)],
        "log_prediction": False,
        "model_defaults": {"enc_hidden": FAST_CONFORMER["d_model"] if is_whole else WIDTH, "pred_hidden": WIDTH},
        "preprocessor": {"_target_": MODULES + "AudioToMelSpectrogramPreprocessor", "features": 80},
        "encoder": {"_target_": MODULES + "ConformerEncoder", "feat_in": 80, **subsampling, **encoder},
        "decoder": {"_target_": MODULES + "RNNTDecoder", "prednet": {"pred_hidden": WIDTH, "pred_rnn_layers": 1}},
        "joint": {
            "_target_": MODULES + ("HATJoint" if case.kind == "HAT" else "RNNTJoint"),
            "log_softmax": False,  # as on a GPU
            "fuse_loss_wer": True,
            "fused_batch_size": 4,
            "num_extra_outputs": len(DURATIONS) * is_tdt,
            "jointnet": {"joint_hidden": WIDTH, "activation": "relu", "dropout": dropout},
        },
        "decoding": {
            "strategy": "greedy_batch",
            "greedy": {"max_symbols": 1},
            **({"model_type": "tdt", "durations": DURATIONS} if is_tdt else {}),
        },
        "loss": {"loss_name": "default"} | loss | ({"loss_name": "lattice"} if side in ("tiles", "dense") else {}),
    }
    torch.manual_seed(0)
    model = EncDecRNNTModel(OmegaConf.create(config)).train()
    model.joint.use_tiles = side != "dense"
    if case.kind == "adapter":
        model.joint.add_adapter("adapter", LinearAdapterConfig(WIDTH, 32))
    return model


def make_batch(model: Any, case: Case, lengths: list[tuple[int, int]]) -> dict[str, torch.Tensor]:
    """The fused joint's arguments, on its device. For an aligned case, it sets the joint's weights to fit them."""
    frames, tokens = torch.tensor(lengths).T.contiguous()
    encoded = torch.randn(len(lengths), WIDTH, int(frames.max()))
    decoded = torch.randn(len(lengths), WIDTH, int(tokens.max()) + 1)
    labels = torch.randint(case.tokens - 1, (len(lengths), int(tokens.max())))
    if case.is_aligned:
        _plant_alignments(model.joint, case.tokens - 1, encoded.mul_(0.1), decoded.mul_(0.1), labels, lengths)
    like = model.joint.enc.weight
    integers = {"transcripts": labels, "encoder_lengths": frames, "transcript_lengths": tokens}
    outputs = {"encoder_outputs": encoded, "decoder_outputs": decoded}
    batch = {name: tensor.to(like).requires_grad_() for name, tensor in outputs.items()}
    return batch | {name: tensor.to(like.device) for name, tensor in integers.items()}


@torch.no_grad()
def _plant_alignments(
    joint: Any,
    blank: int,
    encoded: torch.Tensor,
    decoded: torch.Tensor,
    labels: torch.Tensor,
    lengths: list[tuple[int, int]],
) -> None:
    """A few hidden units stand for each token. One frame raises them, and having just emitted it lowers them."""
    classes, last = WIDTH // UNITS_PER_TOKEN, joint.joint_net[-1]
    for projection in joint.enc, joint.pred:
        projection.weight.copy_(torch.eye(WIDTH))
    last.weight[:classes] += torch.eye(classes).repeat_interleave(UNITS_PER_TOKEN, 1).to(last.weight) / UNITS_PER_TOKEN
    last.bias[blank] = math.log(blank) + MARGIN
    height = math.log(blank) + 3 * MARGIN
    for index, (frames, tokens) in enumerate(lengths):
        labels[index, :tokens] = torch.randperm(classes)[:tokens]
        for position, frame in enumerate(torch.randperm(frames)[:tokens].sort().values):
            first = UNITS_PER_TOKEN * int(labels[index, position])
            encoded[index, first : first + UNITS_PER_TOKEN, frame] += height
            decoded[index, first : first + UNITS_PER_TOKEN, position + 1] -= height
