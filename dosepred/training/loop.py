"""The training loop."""

import copy
import json
import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from dosepred.errors import DosepredError, InputError
from dosepred.files import digest
from dosepred.models.inputs import DOSE_SCALE
from dosepred.models.recipe import Recipe
from dosepred.models.store import CLASSIFIER, WEIGHTS, Description, Model, load_tensors, save_tensors
from dosepred.training.batches import Example, make_batch, plain_example, training_example
from dosepred.training.game import Game
from dosepred.training.losses import reconstruction_loss, sdv_loss
from dosepred.training.optimiser import Optimiser
from dosepred.training.ranks import Ranks
from dosepred.training.records import write_metrics
from dosepred.training.samples import Sample

CHECKPOINT = "checkpoint.safetensors"
_CHECKPOINT_SECONDS = 120.0
_WARM_UP_STEPS, _AVERAGE_DECAY = 20, 0.995


@dataclass
class Progress:
    """Where a run stands. `totals` add up each loss since the last row of metrics."""

    run: str
    step: int = 0
    seconds: float = 0.0
    best_step: int = 0
    best_score: float = math.inf
    totals: dict[str, float] = field(default_factory=dict)
    rows: list[dict[str, float]] = field(default_factory=list)

    def done(self, recipe: Recipe) -> float:
        """The share of the budget that is spent."""
        return min(1.0, max(self.step / (recipe.steps or math.inf), self.seconds / 60 / (recipe.minutes or math.inf)))


class Trainer:
    """Keeps in `folder` the best running average of the generator's weights, the metrics and a checkpoint."""

    def __init__(
        self,
        description: Description,
        training: Sequence[Sample],
        validation: Sequence[Sample],
        folder: Path,
        ranks: Ranks,
    ) -> None:
        self._description, self._recipe, self._folder, self._ranks = description, description.recipe, folder, ranks
        self._training, self._validation = training, validation
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(self._recipe.seed)
            self.game = Game(description)
        self.game.to(ranks.device, memory_format=torch.channels_last_3d)  # type: ignore[call-overload]
        self._average = copy.deepcopy(self.game.generator).eval().requires_grad_(False)
        self._optimiser = Optimiser(self.game, self._recipe.weight_decay)
        self.progress = Progress(digest([[sample.path.name for sample in part] for part in (training, validation)]))

    def resume(self) -> None:
        tensors, note = load_tensors(self._folder / CHECKPOINT)
        progress = Progress(**json.loads(note))
        if progress.run != self.progress.run:
            raise InputError(
                f"The run in {self._folder} had other cases. Resume it with those, or start anew with --from."
            )
        for name, tensor in self._state().items():
            tensor.copy_(tensors[name])
        self.progress = progress

    def start_from(self, model: Model) -> None:
        """Fine-tuning: the generator starts from a model's weights, and all else anew."""
        ours, theirs = self._description, model.description
        if ours.architecture() != theirs.architecture():
            raise InputError(
                "--from needs the starting model's backbone, widths and inputs. Leave them out of the recipe."
            )
        for generator in (self.game.generator, self._average):
            generator.load_state_dict(model.generator.state_dict())

    def run(self, report: Callable[[Progress], None]) -> Progress:
        recipe, ranks, progress = self._recipe, self._ranks, self.progress
        if recipe.compile:
            self.game.generator.compile()
        game = DistributedDataParallel(self.game) if ranks.count > 1 else self.game
        started, saved_at = time.monotonic() - progress.seconds, progress.seconds
        with ThreadPoolExecutor(1) as reader, torch.random.fork_rng(devices=[]):
            upcoming = reader.submit(self._examples, progress.step)
            while progress.done(recipe) < 1:
                examples, upcoming = upcoming.result(), reader.submit(self._examples, progress.step + 1)
                torch.manual_seed(int(digest(recipe.seed, progress.step, ranks.rank)[:8], 16))  # for dropout
                total, terms = game(make_batch(examples, ranks.device))
                total.backward()
                seconds, *values = self._agreed(time.monotonic() - started, list(terms.values()))
                self._update()
                progress.seconds = seconds
                for name, value in {"steps": 1.0, **dict(zip(terms, values, strict=True))}.items():
                    progress.totals[name] = progress.totals.get(name, 0.0) + value
                is_due = progress.step % recipe.validate_every == 0 or progress.done(recipe) == 1
                if is_due:
                    self._validate()
                if ranks.is_first and (is_due or seconds - saved_at > _CHECKPOINT_SECONDS):
                    save_tensors(self._folder / CHECKPOINT, self._state(), json.dumps(asdict(progress)))
                    saved_at = seconds
                report(progress)
        return progress

    def _examples(self, step: int) -> list[Example]:
        size = self._recipe.batch_size
        numbers = range(step * size + self._ranks.rank, (step + 1) * size, self._ranks.count)
        return [training_example(self._training, number, self._description) for number in numbers]

    def _agreed(self, seconds: float, terms: list[Tensor]) -> list[float]:
        """The time and the losses, the same on every rank. Stops them all on a value that is not finite."""
        gradients = torch.nn.utils.get_total_norm([p.grad for p in self.game.parameters() if p.grad is not None])
        *values, norm = self._ranks.mean(
            torch.stack([gradients.new_tensor(seconds), *terms, gradients]).detach()
        ).tolist()
        if not all(map(math.isfinite, (*values, norm))):
            kept = f"The weights of step {self.progress.best_step} are kept. " if self.progress.best_step else ""
            raise DosepredError(
                f"Training stopped at step {self.progress.step + 1}: the loss is NaN or infinite. "
                f"{kept}Lower learning_rate in --config."
            )
        return values

    def _update(self) -> None:
        progress = self.progress
        schedule = min((progress.step + 1) / _WARM_UP_STEPS, 1.0) * min(1.0, 1.6 * (1 - progress.done(self._recipe)))
        progress.step += 1
        rates = {True: self._recipe.learning_rate, False: self._recipe.critic_learning_rate}
        self._optimiser.step(progress.step, lambda name: schedule * rates[name.startswith("generator.")])
        decay = min(_AVERAGE_DECAY, (progress.step - 1) / (progress.step + 19))
        for average, current in zip(self._average.parameters(), self.game.generator.parameters(), strict=True):
            average.lerp_(current.detach(), 1 - decay)

    @torch.no_grad()
    def _validate(self) -> None:
        """Adds a row of metrics, and keeps the weights if they are the best. With no validation, the last are."""
        progress, ranks, sums = self.progress, self._ranks, defaultdict[str, float](float)
        for sample in self._validation[ranks.rank :: ranks.count]:
            batch = make_batch([plain_example(sample, self._description)], ranks.device)
            dose, gy = self._average(batch.known).dose.clamp(min=0), sample.facts.scope.prescription_gy[0] / DOSE_SCALE
            sums["validation_mae_gy"] += float(reconstruction_loss(batch.reference, dose, batch.weight)) * gy
            sums["validation_sde_gy2"] += float(sdv_loss(batch.reference, dose, batch.rois)) * gy**2
            sums["validation_loss"] += float(self.game.validation_loss(self._average, batch, dose))
        parts, steps = ranks.gathered([sums]), progress.totals.pop("steps")
        row = {"step": progress.step, "seconds": progress.seconds} | {k: v / steps for k, v in progress.totals.items()}
        row |= {name: sum(part[name] for part in parts) / len(self._validation) for name in list(parts[0])}
        progress.rows.append(row)
        progress.totals = {}
        if is_best := (score := row.get("validation_loss", -progress.step)) < progress.best_score:
            progress.best_step, progress.best_score = progress.step, score
        if ranks.is_first:
            if is_best:
                save_tensors(self._folder / WEIGHTS, self._average.state_dict(), self._description.seal())
            if self.game.classifier:
                save_tensors(self._folder / CLASSIFIER, self.game.classifier.state_dict(), self._description.seal())
            write_metrics(self._folder, progress.rows)

    def _state(self) -> dict[str, Tensor]:
        return (
            self.game.state_dict(prefix="game.") | self._average.state_dict(prefix="average.") | self._optimiser.state
        )
