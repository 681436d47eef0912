"""The results, laid out for a terminal."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.segment import Segments
from rich.table import Table
from rich.text import Text

from dosepred.cli.output import plain, say, shown_path, stderr, stdout, warn

if TYPE_CHECKING:
    from dosepred.cases.store import Manifest
    from dosepred.evaluation.goals import Verdict
    from dosepred.evaluation.review import Review
    from dosepred.evaluation.scores import Estimate
    from dosepred.stages.compare import Comparison
    from dosepred.stages.predict import Predicted


_SHORT = {"reference": "ref", "prediction": "pred"}


def show_table(to: Console, titles: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> None:
    """A number is never cut: a table that does not fit is printed wider than the terminal."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for i, title in enumerate(titles):
        table.add_column(
            Text(plain(title)), justify="left" if i < text_columns else "right", max_width=48, overflow="fold"
        )
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else Text(_cell(cell)) for cell in row))
    table.width = to.measure(table, options=to.options.update_width(10_000)).maximum
    to.print(Segments(to.render(table, to.options.update_width(table.width))), crop=False)


def show_case(name: str, case: "Manifest") -> None:
    size = " × ".join(map(str, case.grids["ct"].shape))
    say(f"{name}: protocol {case.protocol.name}, {size} voxels", "bold")
    rows: list[Sequence[object]] = [(_target(t.prescription_gy), t.name, t.volume_cc) for t in case.targets]
    rows += [(organ.name, " + ".join(organ.rois), organ.volume_cc) for organ in case.organs]
    show_table(stderr, ("Channel", "ROI", "cc"), rows, 2)
    say(f"Imputed as empty: {', '.join(case.imputed) or 'none'}")
    say(f"Beams: {', '.join(map(str, case.beams)) or 'unknown'}")
    say(f"Fractions: {case.fractions or 'unknown'}. Reference dose: {'yes' if 'reference' in case.grids else 'no'}.")


def show_prediction(name: str, result: "Predicted") -> None:
    say(f"{name}: model {result.model}; beams {result.beams}", "bold")
    for target, wanted, d95 in result.targets:
        say(f"  {target}: {wanted:g} Gy prescribed, D95 {d95:.1f} Gy")
    say(f"  Organs: {_mapping(result.organs)}")


def show_inspection(name: str, facts: Mapping[str, Any]) -> None:
    def line(text: str, style: str | None = None) -> None:
        say(text, style, stdout)

    def heading(kind: str, entry: Mapping[str, Any], detail: str) -> None:
        line(f"{kind} {shown_path(Path(entry['file'])) if entry['file'] else ''}: {detail}")
        for other in entry.get("references", ()):
            line(f"  refers to {shown_path(Path(other))}")

    def grid(entry: Mapping[str, Any]) -> str:
        size, spacing = (" × ".join(f"{n:.4g}" for n in entry.get(key, ())) for key in ("size", "spacing_mm"))
        return f", {size} voxels of {spacing} mm" if size else ""

    line(name, "bold")
    for ct in facts["cts"]:
        heading("CT", ct, f"{ct['slices']} slices, {ct.get('patient_position') or 'position unknown'}{grid(ct)}")
    for found in facts["structure_sets"]:
        drawn = [roi for roi in found["rois"] if roi["volume_cc"]]
        heading("Structure set", found, f"{len(drawn)} ROIs with contours, {len(found['rois']) - len(drawn)} without")
        show_table(stdout, ("ROI", "Type", "cc"), [(roi["name"], roi["type"], roi["volume_cc"]) for roi in drawn], 2)
    for plan in facts["plans"]:
        state = f"mode {plan['mode']}" if plan["usable"] else f"not usable as geometry: {plan['problem']}"
        heading("Plan", plan, state + (f", {plan['fractions']} fractions" if plan.get("fractions") else ""))
        for p in plan.get("prescriptions", ()):
            line(f"  prescribes {p['dose_gy']:.4g} Gy to {p['for'] or 'a target'}{' (a point)' * p['is_point']}")
        keys = ("gantry_deg", "arc_deg", "couch_deg", "energy_mv")
        rows = [
            (*(f"{b[key]:.5g}" for key in keys), ", ".join(f"{v:.1f}" for v in b["isocenter_mm"]))
            for b in plan["beams"]
        ]
        if rows:
            show_table(stdout, ("Gantry °", "Arc °", "Couch °", "MV", "Isocentre (mm)"), rows, 0)
    for dose in facts["doses"]:
        maximum = f", maximum {dose['max_gy']:.2f} Gy" if "max_gy" in dose else ""
        heading(
            "Dose", dose, f"{dose['summation'] or 'PLAN'}{grid(dose)}{maximum}" if dose["usable"] else dose["problem"]
        )
    if use := facts["use"]:
        line(f"Would use protocol {use['protocol']}", "bold")
        for target in use["targets"]:
            line(f"  {_target(target['prescription_gy'])}: {target['name']}")
        line(f"  organs: {_mapping(use['organs'])}")
        line(f"  imputed as empty: {', '.join(use['imputed']) or 'none'}")
        if "body" in use:
            line(f"  body: {use['body'] or 'from the CT'}")
    warn(facts["warnings"])
    for problem in facts["problems"]:
        line(f"Problem: {problem}", "red")


def show_review(review: "Review", to: Console = stdout) -> None:
    roles = list(review.doses)
    if review.rois:
        rows = [
            (
                roi.name if first else "",
                _SHORT[role] * (len(roles) > 1),
                roi.volume_cc if first else "",
                *values.values(),
            )
            for roi in review.rois
            for (role, values), first in zip(roi.values.items(), (True, False), strict=False)
        ]
        show_table(to, ("ROI", "", "cc", *(f"{m.name}\n{m.unit}" for m in review.metrics)), rows, 2)
    if review.goals:
        goals = [
            (g.goal.text, " + ".join(g.rois), *(_verdict(v, g.goal.metric.unit) for v in g.verdicts.values()))
            for g in review.goals
        ]
        show_table(to, ("Goal", "ROI", *map(str.capitalize, roles)), goals, 2)
        for source in dict.fromkeys(filter(None, (g.goal.source for g in review.goals))):
            say(f"Goals from {source}", "dim", to)
    for target, by_dose in review.indices.items():
        pairs = {
            key: " / ".join(_cell(found[key]) for found in by_dose.values()) for key in ("conformity", "homogeneity")
        }
        say(f"{target}: conformity {pairs['conformity']}, homogeneity {pairs['homogeneity']}", to=to)
    if review.scored:
        say(f"SDE {review.sde_gy2:.2f} Gy², DDE {review.dde_gy:.2f} Gy, over {', '.join(review.scored)}", "bold", to)
    if review.mae_gy is not None:
        say(
            f"MAE {review.mae_gy:.3f} Gy, {'in the body' if review.anatomy.body else 'where either has dose'}",
            "bold",
            to,
        )
    if review.gamma:
        say(f"Gamma {review.gamma[1]:.1f}% pass ({review.gamma[0]})", "bold", to)
    for line in review.worse:
        say(f"Worse than predicted: {line}", "red", to)


def show_estimates(estimates: Mapping[str, "Estimate"]) -> None:
    from dosepred.evaluation.scores import TITLES

    rows = [(TITLES[name], f"{e.mean:.3f}", f"{e.low:.3f} to {e.high:.3f}", e.count) for name, e in estimates.items()]
    show_table(stdout, ("Score", "Mean", "95% interval", "Patients"), rows)


def show_comparison(comparison: "Comparison") -> None:
    ranking = list(enumerate(comparison.ranking, 1))
    rows = [(rank, a.label, f"{len(a.goals) - a.failed} of {len(a.goals)}", a.organ_mean_gy) for rank, a in ranking]
    show_table(stdout, ("Rank", "Beams", "Goals met", "Mean organ\ndose (Gy)"), rows, 2)
    goals = [
        (
            same[0].goal.text,
            " + ".join(same[0].rois),
            *(_verdict(v, g.goal.metric.unit) for g in same for v in g.verdicts.values()),
        )
        for same in zip(*(a.goals for _, a in ranking), strict=True)
    ]
    if goals:
        show_table(stdout, ("Goal", "ROI", *(f"Rank {rank}" for rank, _ in ranking)), goals, 2)


def _verdict(verdict: "Verdict", unit: str) -> Text:
    return Text(
        f"{verdict.value:.2f} {unit} {'pass' if verdict.passed else 'FAIL'}", "green" if verdict.passed else "red"
    )


def _target(dose_gy: float | None) -> str:
    return f"target, {dose_gy:g} Gy" if dose_gy else "target, dose unknown"


def _mapping(organs: Mapping[str, Sequence[str]]) -> str:
    return ", ".join(f"{channel} = {' + '.join(rois) or channel}" for channel, rois in organs.items()) or "none"


def _cell(value: object) -> str:
    return "–" if value is None else f"{value:.2f}" if isinstance(value, float) else plain(value)
