"""The commands that predict doses and judge them."""

import re
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from dosepred.cases.options import ExtractOptions
from dosepred.cli import options as o
from dosepred.cli.output import Cohort, conclude, print_json, print_path, say, shown_path, stderr, warn
from dosepred.typed import parse_list

if TYPE_CHECKING:
    from dosepred.stages.predict import Predicted


@o.with_groups(about=o.export_options, cohort=o.cohort_options)
def predict(
    about: ExtractOptions,
    cohort: Cohort,
    paths: o.Patients = None,
    out: Annotated[Path, o.option("One dose's file, or a folder.", "FILE|DIR", "-o", "--out")] = Path("predictions"),
    model: o.Model = None,
    angles: o.Angles = None,
    arcs: o.Arcs = None,
    mode: o.Mode = None,
    no_angles: o.NoAngles = False,
    no_mode: o.NoMode = False,
    samples: Annotated[int, o.option("Average this many draws of a model, and write their spread.", "N")] = 0,
    format: Annotated[Literal["dicom", "nifti", "openkbp"] | None, o.option("Default: dicom.")] = None,
    objectives: Annotated[Path | None, o.option("Write suggested optimiser objectives.", "CSV")] = None,
    isodoses: Annotated[str | None, o.option("Write isodoses as an RTSTRUCT, like 50,80,95.", "PERCENTS")] = None,
    no_possible_dose: o.NoPossibleDose = False,
    device: o.Device = "auto",
    manifest: o.Manifest = None,
) -> None:
    """Predict each patient's dose, as an RTDOSE with a companion plan."""
    from dosepred.stages.conditions import Conditions

    conditions = replace(Conditions.parse(angles, arcs), mode=mode, hide_angles=no_angles, hide_mode=no_mode)
    levels = parse_list(isodoses, "--isodoses", "%") if isodoses is not None else ()
    from dosepred.cli.tables import show_prediction
    from dosepred.stages import predict as stage

    def show(name: str, result: "Predicted") -> None:
        if result.skipped:
            say(f"{name}: up to date")
        else:
            show_prediction(name, result)
        print_path(result.path)

    def as_json(result: "Predicted") -> dict:
        targets = [{"name": name, "prescription_gy": dose, "d95_gy": d95} for name, dose, d95 in result.targets]
        facts = {key: getattr(result, key) for key in ("model", "skipped", "beams", "organs", "warnings")}
        return {"dose": shown_path(result.path), "targets": targets} | facts

    options = stage.PredictOptions(
        model, conditions, samples, format, objectives, levels, not no_possible_dose, device, about, manifest
    )
    with cohort.running(show, as_json) as batch:
        outcomes = stage.predict(paths or (), out, options, batch)
    conclude(outcomes)


@o.with_groups(about=o.patient_options)
def dvh(
    about: ExtractOptions,
    reference: Annotated[Path, typer.Argument(help="An RTDOSE, a patient's folder or a case.", metavar="REF")],
    prediction: Annotated[Path | None, typer.Argument(help="A second dose to compare.", metavar="PRED")] = None,
    metrics: Annotated[str | None, o.option("Like D95,Dmean,D0.03cc,V20Gy.", "NAMES")] = None,
    goals: o.Goals = None,
    gamma: Annotated[str | None, o.option("Like 3%/2mm, or 2%/2mm/local/20% with a cut-off.", "CRITERIA")] = None,
    csv: Annotated[Path | None, o.option("Write the metrics.", "CSV")] = None,
    plot: Annotated[Path | None, o.option("Draw the DVH curves.", "PNG|PDF|SVG")] = None,
    report: o.Report = None,
    identify: o.Identify = False,
    json: o.Json = False,
) -> None:
    """Show a dose's DVH metrics and goals, or compare two doses."""
    from dosepred.cli.tables import show_review
    from dosepred.evaluation.gamma import GammaCriteria
    from dosepred.evaluation.metrics import DEFAULT_METRICS
    from dosepred.stages import dvh as stage

    names = [name for name in re.split(r"[,;]|\s+(?=[DdVv])", metrics or "") if name.strip()] or DEFAULT_METRICS
    criteria = GammaCriteria.parse(gamma) if gamma is not None else None
    review = stage.dvh(
        reference, prediction, stage.DvhOptions(names, goals, criteria, about, csv, plot, report, identify)
    )
    warn(review.warnings)
    if json:
        print_json(review.as_json())
    else:
        show_review(review)
        for path in filter(None, (csv, plot, report)):
            print_path(path)


@o.with_groups(about=o.export_options)
def compare(
    about: ExtractOptions,
    path: Annotated[
        Path | None, typer.Argument(help="One case or export. Default: in ./cases.", metavar="PATH")
    ] = None,
    angles: Annotated[list[str] | None, o.option("One static arrangement; repeatable.", "DEGREES")] = None,
    arcs: Annotated[list[str] | None, o.option("One arrangement of arcs; repeatable.", "START:END")] = None,
    goals: o.Goals = None,
    model: o.Model = None,
    device: o.Device = "auto",
    json: o.Json = False,
) -> None:
    """Rank beam arrangements for one patient by the goals."""
    from dosepred.stages.conditions import Conditions

    arrangements = [Conditions.parse(text, None) for text in angles or ()]
    arrangements += [Conditions.parse(None, text) for text in arcs or ()]
    from dosepred.cli.tables import show_comparison
    from dosepred.stages import compare as stage

    comparison = stage.compare(path or (), arrangements, goals, model, about, device)
    warn(comparison.warnings)
    if not json:
        show_comparison(comparison)
        return
    for rank, a in enumerate(comparison.ranking, 1):
        checked = [{"goal": g.goal.text, "rois": g.rois, **asdict(v)} for g in a.goals for v in g.verdicts.values()]
        print_json(
            {"rank": rank, "beams": a.label, "failed": a.failed, "organ_mean_gy": a.organ_mean_gy, "goals": checked}
        )


def demo(
    out: Annotated[Path, o.option("The folder to work in.", "DIR", "-o", "--out")] = Path("demo"), json: o.Json = False
) -> None:
    """Run the whole flow on a simulated patient, ending in a report."""
    from dosepred.cli.tables import show_review
    from dosepred.stages import demo as stage

    say(f"In {out}:", "bold")
    result = stage.demo(out, lambda step: say(f"  {step}"))
    if json:
        print_json({"report": shown_path(result.report)} | result.review.as_json())
    else:
        show_review(result.review, stderr)
        print_path(result.report)
