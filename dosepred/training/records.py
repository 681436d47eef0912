"""What a run leaves for people to read: the metrics, the learning curves and the model's card."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from dosepred.files import write_text, writing
from dosepred.models.scope import RANGES, range_text
from dosepred.models.store import CARD, Description

METRICS, CURVES = "metrics.csv", "learning-curves.png"

Row = Mapping[str, float]


def write_metrics(folder: Path, rows: Sequence[Row]) -> None:
    lines = [",".join(rows[-1]), *(",".join(f"{value:.7g}" for value in row.values()) for row in rows)]
    write_text(folder / METRICS, "\n".join(lines) + "\n")


def write_curves(folder: Path, rows: Sequence[Row], best_step: int) -> None:
    from matplotlib.figure import Figure

    names = [name for name in rows[-1] if name not in ("step", "seconds")]
    columns = min(len(names), 4)
    lines = -(-len(names) // columns)
    figure = Figure(figsize=(3.2 * columns, 2.4 * lines + 0.4), layout="constrained")
    for place, name in enumerate(names, 1):
        axes = figure.add_subplot(lines, columns, place, title=name, xlabel="step")
        axes.plot([row["step"] for row in rows], [row[name] for row in rows], ".-", color=f"C{int('valid' in name)}")
        axes.axvline(best_step, color="0.6", linestyle=":")
    figure.suptitle(f"The dotted line marks the weights that are kept, from step {best_step}")
    with writing(folder / CURVES) as draft:
        figure.savefig(draft, dpi=100)


def write_card(folder: Path, description: Description, best: Row, last: Row, held_out: int, hardware: str) -> None:
    recipe, scope = description.recipe, description.scope
    scores = "No case was held out, so there is no score."
    if held_out:
        scores = (
            f"On {held_out} held-out cases, in the training crop and with their known conditions: "
            f"MAE {best['validation_mae_gy']:.2f} Gy, SDE {best['validation_sde_gy2']:.1f} Gy². These cases chose the "
            "weights, so run `dosepred evaluate` on others for an unbiased, whole-body score."
        )
    text = f"""# Dose prediction model: {recipe.network.backbone}, protocol {description.protocol.name}

For research only. Not a medical device.

## Training
{description.program} trained it on {scope.cases} cases for {last["step"]:.0f} steps, which took \
{last["seconds"] / 60:.1f} minutes on {hardware}. The weights are those of step {best["step"]:.0f}. \
`model.json` holds the whole recipe, with seed {recipe.seed}.

Inputs: {", ".join(description.channels)}.

## Scores
{scores}

## Limits
It has seen only the plans that it was trained on, and predicts what their planners would do.

| | Range in training |
|---|---|
| Modes | {", ".join(scope.modes) or "unknown"} |
| Couch kicks | {"yes" if scope.couch_kicks else "no"} |
"""
    for name, (what, unit, _) in RANGES.items():
        if ends := getattr(scope, name):
            text += f"| {what.capitalize()} | {range_text(ends, unit)} |\n"
    write_text(folder / CARD, text)
