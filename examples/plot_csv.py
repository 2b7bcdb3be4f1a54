"""Plots the head's pose and the mouth from a CSV. It needs matplotlib.

depthmark track demo --out demo.csv
python plot_csv.py demo.csv demo.png
"""

import csv
import sys
from pathlib import Path

from matplotlib.figure import Figure

table, picture = map(Path, sys.argv[1:])
with table.open(newline="", encoding="utf-8") as file:
    rows = list(csv.DictReader(file))
first_id = next((row["face_id"] for row in rows if row["face_id"]), "")
rows = [row for row in rows if row["face_id"] in (first_id, "")]

figure = Figure(figsize=(8, 5), layout="constrained")
panels = {
    "degrees": ("yaw_deg", "pitch_deg", "roll_deg"),
    "mm": ("mouth_width_mm", "mouth_opening_mm"),
}
for axes, (unit, columns) in zip(figure.subplots(2, sharex=True), panels.items(), strict=True):
    for column in columns:  # an empty cell leaves a gap in the line
        values = [float(row[column] or "nan") for row in rows]
        axes.plot([float(row["timestamp"]) for row in rows], values, label=column)
    axes.set_ylabel(unit)
    axes.legend()
figure.supxlabel("seconds")
figure.savefig(picture)
