"""The networks of the Flexible-Cᵐ GAN, and every loss of one step."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.func import functional_call

from dosepred.devices import has_bf16
from dosepred.models.generator import DOSE_FEATURES, Generated, Generator, ModeEncoder, corrected, dose_features
from dosepred.models.inputs import FLAGS
from dosepred.models.store import Description
from dosepred.models.unets import Encoder
from dosepred.training import losses
from dosepred.training.batches import Batch

# With hidden angles the reference is one plan of many, and L1 would erase any streak. Voxel losses see them
# faintly, so that they fade unless a critic wants them.
_STREAKS_IN_L1 = 0.3


class Game(nn.Module):
    """G, D and E, and a mode classifier that takes no part: it learns from reference doses only, to judge CEL.

    G is scored by frozen copies of D and E, and they by a detached dose. So one backward pass over the sum of the
    losses gives each network its own gradient.
    """

    def __init__(self, description: Description) -> None:
        super().__init__()
        self.recipe = recipe = description.recipe
        weights, widths = recipe.losses, recipe.critic_widths
        has_modes = len(description.scope.modes) > 1
        uses_mode = has_modes and recipe.network.conditions and bool(weights.classification or weights.miss_consistency)
        self.generator = description.generator()
        flags = FLAGS * recipe.network.conditions
        self.discriminator = (
            Encoder(len(description.channels) + flags + DOSE_FEATURES, widths, 1) if weights.adversarial else None
        )
        self.encoder = ModeEncoder(widths) if uses_mode else None
        self.classifier = ModeEncoder(widths) if has_modes and recipe.classifier else None

    def forward(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """The weighted sum, and each loss by name."""
        weights = self.recipe.losses
        with self._precision(batch.reference.device):
            generated = self.generator(batch.shown, batch.reference)
        terms = self._on_the_grid(batch, generated) | self._at_points(batch, generated)
        means = {name: term.mean() for name, term in terms.items()}
        return torch.stack([getattr(weights, name, 1.0) * mean for name, mean in means.items()]).sum(), means

    def _on_the_grid(self, batch: Batch, generated: Generated) -> dict[str, Tensor]:
        weights, shown, reference = self.recipe.losses, batch.shown, batch.reference
        expected, dose = generated.expected * batch.weight, generated.dose * batch.weight
        softened = expected.lerp(dose, _STREAKS_IN_L1)
        terms = {"reconstruction": losses.reconstruction_loss(reference, softened, batch.weight)}
        if generated.coarse is not None:
            terms["reconstruction"] += losses.reconstruction_loss(reference, generated.coarse, batch.weight) / 2
        if generated.kl is not None:
            terms["kl"] = generated.kl
        if weights.sdv:
            terms["sdv"] = losses.sdv_loss(reference, softened, batch.rois)
        # Left free, the expected dose would fool E with ripples that no beam makes.
        logits = self._mode_logits(expected.detach() * (1 + generated.streaks))
        if self.encoder and weights.classification:
            terms["classification"] = losses.classification_loss(logits, shown.mode)
        if weights.miss_consistency and self.recipe.network.conditions:
            terms["miss_consistency"] = self._miss_consistency(batch, softened, logits)
        with self._precision(reference.device):
            if self.discriminator:
                terms["adversarial"] = losses.adversarial_loss(_frozen(self.discriminator, self._pair(batch, dose)))
                both = torch.cat([self._pair(batch, reference), self._pair(batch, dose.detach())])
                terms["discriminator"] = losses.discriminator_loss(*self.discriminator(both).chunk(2))
            for name, network in (("encoder", self.encoder), ("classifier", self.classifier)):
                if network:
                    terms[name] = losses.classification_loss(network(reference), batch.known.mode)
        return terms

    def _at_points(self, batch: Batch, generated: Generated) -> dict[str, Tensor]:
        """`spread` trains only the head that foresees the error."""
        weights, points = self.recipe.losses, batch.points
        dose = corrected(points.read(generated.terms), points.guides)
        errors = (dose - points.reference).abs()
        terms = {"spread": losses.spread_loss(points, errors.detach(), points.read(generated.log_error))}
        if weights.voxels:
            terms["voxels"] = losses.voxels_loss(points, errors)
        if weights.structures:
            terms["structures"] = losses.structures_loss(points, errors)
        if weights.criteria:
            terms["criteria"] = losses.criteria_loss(points, dose)
        return terms

    def validation_loss(self, generator: Generator, batch: Batch, dose: Tensor) -> Tensor:
        """What picks the best weights: the error of `dose`, and whether the mode still shows with the angles hidden."""
        weights, known = self.recipe.losses, batch.known
        loss = losses.reconstruction_loss(batch.reference, dose, batch.weight)
        loss += weights.sdv * losses.sdv_loss(batch.reference, dose, batch.rois)
        if self.encoder and weights.classification:
            hidden = generator(replace(known, has_angles=torch.zeros_like(known.has_angles))).dose
            loss += weights.classification * losses.classification_loss(self.encoder(hidden), known.mode)
        return loss

    def _miss_consistency(self, batch: Batch, dose: Tensor, logits: Tensor) -> Tensor:
        """The dose with every known condition is the better informed, so it is the one held still."""
        known, shown = batch.known, batch.shown
        was_hidden = (known.has_angles != shown.has_angles) | (known.mode != shown.mode)
        if not was_hidden.any():
            return torch.zeros_like(logits[:, 0])
        with torch.no_grad(), self._precision(dose.device):
            given = self.generator(known).dose * batch.weight
            given_logits = self._mode_logits(given)
        return was_hidden * losses.miss_consistency_loss(dose, given, batch.rois, logits, given_logits, shown.mode)

    def _mode_logits(self, dose: Tensor) -> Tensor:
        with self._precision(dose.device):
            return _frozen(self.encoder, dose) if self.encoder else dose.new_zeros(len(dose), 2)

    def _pair(self, batch: Batch, dose: Tensor) -> Tensor:
        """What D sees: a dose, and the conditions that G was shown."""
        network = self.recipe.network
        flags = batch.shown.flags().expand(-1, -1, *dose.shape[2:])[:, : FLAGS * network.conditions]
        pair = torch.cat([dose_features(dose), batch.shown.images(network), flags], 1)
        return pair.contiguous(memory_format=torch.channels_last_3d)

    def _precision(self, device: torch.device) -> torch.autocast:
        return torch.autocast(device.type, torch.bfloat16, self.recipe.bf16 and has_bf16(device), cache_enabled=False)


def _frozen(network: nn.Module, images: Tensor) -> Tensor:
    return functional_call(network, {name: p.detach() for name, p in network.named_parameters()}, images)
