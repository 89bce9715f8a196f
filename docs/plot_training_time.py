"""Draws bleu-against-time.png from the figures in bleu-against-time.csv: `make docs`."""

import csv
import itertools
from pathlib import Path

from matplotlib.figure import Figure

PICTURE = Path(__file__).with_name("bleu-against-time.png")
PUBLISHED = 41.02  # Wu et al. 2021, on test2016


def main() -> None:
    rows = list(csv.DictReader(PICTURE.with_suffix(".csv").read_text("utf-8").splitlines()))
    colours = {name: f"C{n}" for n, name in enumerate(dict.fromkeys(row["recipe"] for row in rows))}
    figure = Figure(figsize=(7, 4), layout="constrained")
    panel, marks = figure.subplots(), {}
    for (recipe, split, _), run in itertools.groupby(rows, lambda r: (r["recipe"], r["set"], r["seed"])):
        minutes, bleu = zip(*((float(row["minutes"]), float(row["bleu"])) for row in run), strict=True)
        style, label = ("o", "test2016, beam 5") if split == "test" else ("-", "validation, greedy")
        [marks[f"{recipe}: {label}"]] = panel.plot(minutes, bleu, style, color=colours[recipe], linewidth=1)
    marks["Published by Wu et al.: test2016"] = panel.axhline(PUBLISHED, color="grey", linestyle="--")
    panel.set(xlabel="minutes of training in float32, on two CPU cores", ylabel="BLEU", xlim=(0, None))
    panel.grid(alpha=0.3)
    panel.legend(marks.values(), marks.keys(), loc="lower right")
    figure.savefig(PICTURE, dpi=110)


if __name__ == "__main__":
    main()
