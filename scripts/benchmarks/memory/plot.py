"""Draws memory across an epoch."""

from pathlib import Path

from matplotlib.figure import Figure


def plot_epoch(curves: dict[str, list[tuple[float, int]]], title: str, path: Path) -> None:
    """Each curve gives bytes by the share of the epoch that is done."""
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, curve in curves.items():
        axes.plot([100 * done for done, _ in curve], [size / 1e9 for _, size in curve], marker=".", label=name)
    axes.set(title=title, xlabel="% of the epoch (workers start after 0)", ylabel="GB above the empty model's")
    axes.set_ylim(bottom=0)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=100)
