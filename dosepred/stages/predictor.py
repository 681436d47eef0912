"""One case's predicted dose, in memory."""

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dosepred.cases.case import Case
from dosepred.devices import pick_device
from dosepred.errors import UsageError
from dosepred.files import digest, stamps
from dosepred.geometry.beam import Beam, Mode
from dosepred.geometry.grid import Volume
from dosepred.models.inference import network_doses
from dosepred.models.scope import Scope
from dosepred.models.store import DESCRIPTION, WEIGHTS, Model, load_model, read_description
from dosepred.plates.store import DEFAULT_STATIC_FIELDS, Plates, default_beams
from dosepred.stages.conditions import Conditions
from dosepred.stages.patients import absolute

PHYSICS = "physics"
MAX_SAMPLES = 200


@dataclass(frozen=True)
class Prediction:
    """`case` has the organs that the model used. `spread_gy` is the standard deviation over the samples."""

    case: Case
    dose_gy: Volume
    beams: tuple[Beam, ...]
    mode: Mode | None
    warnings: tuple[str, ...]
    spread_gy: Volume | None = None


@dataclass(frozen=True)
class Predictor:
    """`model` is `physics` or a model's folder. It is loaded once in each process."""

    model: str | Path = PHYSICS
    device: str = "auto"

    @classmethod
    def checked(cls, model: str | Path | None, device: str = "auto") -> "Predictor":
        predictor = cls(PHYSICS if model is None or str(model).lower() == PHYSICS else absolute(model), device)
        pick_device(device)
        predictor.network()
        return predictor

    @property
    def name(self) -> str:
        return Path(self.model).name

    def fingerprint(self) -> str:
        folder = Path(self.model)
        if self.model == PHYSICS:
            return PHYSICS
        return digest(
            read_description(folder), stamps(p for p in (folder / DESCRIPTION, folder / WEIGHTS) if p.exists())
        )

    def network(self) -> Model | None:
        return None if self.model == PHYSICS else _loaded(Path(self.model), self.device, self.fingerprint())

    def predict(
        self, case: Case, conditions: Conditions | None = None, samples: int = 0, case_folder: Path | None = None
    ) -> Prediction:
        """With `case_folder`, the plates that are stored there are used if they are fresh."""
        conditions, model, prescription = conditions or Conditions(), self.network(), case.prescription_gy
        beams, mode = conditions.of(case)
        warnings = []
        if samples and not (2 <= samples <= MAX_SAMPLES and model and _is_random(model)):
            raise UsageError(f"--samples takes 2 to {MAX_SAMPLES}, and needs a trained model with noise as an input.")
        if case.beams and not beams and not conditions.hide_angles:
            warnings.append(f"The plan's beams are not used, because they are not of mode {mode}.")
        if model:
            warnings += _scope_warnings(model, case, beams, mode)
            case = case.under(model.description.protocol)
        plates = Plates(case, pick_device(self.device), case_folder)
        if model:
            doses = network_doses(model, case, plates, beams, mode, max(samples, 1))
        else:
            if not beams:
                assumed = f"{DEFAULT_STATIC_FIELDS} even fields from 0°" if mode == "static" else "one full arc"
                warnings.append(f"No beam angles are given, so physics assumes {assumed}.")
                beams = default_beams(case, mode)
            doses = iter([plates.dose(beams)])

        scale = np.float32(prescription) * (case.possible_dose.values > 0 if case.possible_dose else 1)
        first = next(doses).values
        spread = None
        if samples:
            total, squares = np.zeros_like(first), np.zeros_like(first)
            for dose in doses:
                total += (offset := dose.values - first)
                squares += offset**2
            spread = Volume(case.grid, np.sqrt(((squares - total**2 / samples) / (samples - 1)).clip(0)) * scale)
            first = first + total / samples
        return Prediction(
            case, Volume(case.grid, (first * scale).astype(np.float32)), beams, mode, tuple(warnings), spread
        )


@functools.lru_cache(maxsize=2)
def _loaded(folder: Path, device: str, fingerprint: str) -> Model:
    return load_model(folder, pick_device(device))


def _is_random(model: Model) -> bool:
    network = model.description.recipe.network
    return network.conditions or network.backbone == "punet"


def _scope_warnings(model: Model, case: Case, beams: tuple[Beam, ...], mode: Mode | None) -> list[str]:
    description, warnings = model.description, []
    departures = description.scope.departures(Scope.of(case, beams, mode))
    if set(case.protocol.channels) != set(description.protocol.channels):
        departures.insert(0, f"its protocol is {case.protocol.name}, not {description.protocol.name}")
    if departures:
        warnings.append(f"The patient is outside the model's training range: {'; '.join(departures)}.")
    if beams and not description.recipe.network.conditions:
        warnings.append("This model has no input for beams, so the angles are not used.")
    return warnings
