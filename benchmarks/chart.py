"""Draws docs/speed.svg from the tables in docs/benchmarks.md."""

from __future__ import annotations

import re

import matplotlib.pyplot as plt

from benchmarks.tables import PAGE, find_tables, parse_table

# For each line of the chart, the title of its table and a pattern that its rows' labels match.
_SERIES = {
    "CPU, XGBoost": ("Default models", "XGBoost, [^,]*"),
    "CPU, LightGBM": ("Default models", "LightGBM, [^,]*"),
    "CPU, CatBoost": ("Default models", "CatBoost, [^,]*"),
    "CPU, random forests": ("Default models", "RandomForest.*"),
    "CPU, 100 background rows": ("Default models", ".*background"),
    "CPU, interactions": ("Default models", ".*interactions"),
    "CPU, deep models and single rows": ("Deep models and single rows", "(?!.*prepared).*"),
    "GPU, values": ("16 cores and a GPU", "GPU: XGBoost, [^,]*"),
    "GPU, interactions": ("16 cores and a GPU", ".*interactions"),
}


def read_ratios(table: str, label_pattern: str) -> list[float]:
    rows = [row for row in parse_table(table) if re.fullmatch(label_pattern, row["Work"])]
    return [float(row["Ratio"].removesuffix("x")) for row in rows]


def draw_chart() -> None:
    tables = find_tables(PAGE.read_text("utf-8"))
    series = {label: read_ratios(tables[title], pattern) for label, (title, pattern) in _SERIES.items()}
    all_ratios = [ratio for ratios in series.values() for ratio in ratios]

    plt.rcParams.update({"svg.hashsalt": "skshap", "svg.fonttype": "none"})
    figure, axes = plt.subplots(figsize=(7.5, 3.4), layout="constrained")
    for label, ratios in series.items():
        color = "tab:blue" if label.startswith("CPU") else "tab:green"
        axes.plot(ratios, [label] * len(ratios), "o", color=color, alpha=0.7)
    axes.set(xscale="log", xlabel="Speedup over the fastest peer, for construction plus one call")
    ticks = [0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000]
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    axes.set_xlim(min(1, min(all_ratios) / 1.3), 1.3 * max(all_ratios))
    axes.grid(alpha=0.3)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(PAGE.with_name("speed.svg"), metadata={"Date": None})
