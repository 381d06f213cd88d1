"""Draw the README's chart from the figures that `measure.py --json FILE` wrote.

python chart.py FILE ../docs/speed.svg
"""

import json
import sys

import matplotlib.pyplot as plt
from summary import figure

PEERS = {"jax.jit": ("o", "#1b7837"), "torch.compile": ("s", "#762a83"), "torch": ("^", "#d95f02")}


def draw(table, path):
    plt.rcParams.update({"svg.fonttype": "none", "font.size": 10})
    _, axes = plt.subplots(figsize=(7, 3.8), layout="constrained")
    for peer, (marker, colour) in PEERS.items():
        rows = [(k, row) for k, row in enumerate(table.values()) if figure(row, peer)]
        if not rows:
            continue
        ratios = [figure(row, peer) / figure(row, "minipy.jit") for _, row in rows]
        axes.scatter(
            ratios, [k for k, _ in rows], marker=marker, facecolor="none", edgecolor=colour, label=peer, zorder=3
        )
    axes.axvline(1, color="black", label="minipy.jit")
    axes.set(xscale="log", xlabel="time for value and gradient, as a multiple of minipy.jit's")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_yticks(range(len(table)), table)
    axes.invert_yaxis()
    axes.grid(color="0.9")
    axes.legend(loc="lower right")
    plt.savefig(path, metadata={"Date": None} if path.endswith(".svg") else None)


if __name__ == "__main__":
    with open(sys.argv[1]) as file:
        draw(json.load(file), sys.argv[2])
