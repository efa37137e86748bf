"""Draw the figures that `python -m benchmarks --json` wrote: `python -m benchmarks.plot OUT.svg TITLE=FILE...`."""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt


def speeds(figures):
    """The peer's name, and each workload's speed as a multiple of the peer's."""
    rows = figures["workloads"]
    if peer := figures["triton"]:
        return "stock Triton", {
            name: peer["workloads"][name]["kernel_s"] / row["kernel_s"] for name, row in rows.items()
        }
    return "eager PyTorch", {name: row["torch_s"] / row["kernel_s"] for name, row in rows.items()}


def draw(axes, title, figures):
    peer, ratios = speeds(figures)
    bars = axes.barh(list(ratios), [ratio - 1 for ratio in ratios.values()], left=1, color="#b5532a")
    axes.bar_label(bars, [f"{ratio:.2f}" for ratio in ratios.values()], padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(title=title, xlabel=f"speed, as a multiple of {peer}'s (log scale)", xscale="log", xticks=[])
    axes.set_xlim(min(1, *ratios.values()) / 1.4, max(1, *ratios.values()) * 1.4)
    axes.minorticks_off()
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("panels", nargs="+", metavar="TITLE=FILE")
    arguments = parser.parse_args()
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tegula", "font.size": 9})
    count = len(arguments.panels)
    figure, (row,) = plt.subplots(1, count, figsize=(5.5 * count, 5.5), layout="constrained", squeeze=False)
    for axes, panel in zip(row, arguments.panels):
        title, _, file = panel.rpartition("=")
        draw(axes, title, json.loads(Path(file).read_text()))
    figure.savefig(arguments.output, metadata={"Date": None})


if __name__ == "__main__":
    main()
