"""The paper's losses. Each gives one value for each patient of a batch."""

import torch
import torch.nn.functional as F
from torch import Tensor

from dosepred.models.inputs import NO_MODE


def reconstruction_loss(reference: Tensor, predicted: Tensor, weight: Tensor) -> Tensor:
    """L1 over the voxels that count."""
    return roi_mean((reference - predicted).abs(), weight)


def sdv_loss(reference: Tensor, predicted: Tensor, rois: Tensor) -> Tensor:
    """Eq. 13: Σ_s λ_s ‖Y ⊙ (Y − Ŷ) ⊙ Mˢ‖₁."""
    return roi_mean(reference * (reference - predicted).abs(), rois)


def discriminator_loss(real_logits: Tensor, generated_logits: Tensor) -> Tensor:
    """−log D(Y) − log(1 − D(Ŷ))."""
    return (F.softplus(-real_logits) + F.softplus(generated_logits)).flatten()


def adversarial_loss(generated_logits: Tensor) -> Tensor:
    """−log D(Ŷ), the non-saturating form."""
    return F.softplus(-generated_logits).flatten()


def classification_loss(logits: Tensor, mode: Tensor) -> Tensor:
    """Cross-entropy, and zero where the mode is missing."""
    return F.cross_entropy(logits, mode, ignore_index=NO_MODE, reduction="none")


def miss_consistency_loss(
    hidden: Tensor, given: Tensor, rois: Tensor, hidden_logits: Tensor, given_logits: Tensor, mode: Tensor
) -> Tensor:
    """How far the doses made with a condition hidden and given differ, in the eyes of the other conditions.

    The anatomy's encoder is the identity inside the ROIs. The mode's is E, and counts where `mode` was observed.
    """
    in_mode = (hidden_logits.softmax(1) - given_logits.softmax(1)).abs().mean(1)
    return roi_mean((hidden - given).abs(), rois) + in_mode * (mode != NO_MODE)


def roi_mean(values: Tensor, rois: Tensor) -> Tensor:
    """The mean of (batch, 1, …) values in each of the (batch, roi, …) masks, averaged over those with any volume."""
    volumes = rois.flatten(2).sum(2)
    means = torch.einsum("bsv,bv->bs", rois.flatten(2), values.flatten(1)) / volumes.clamp(min=1)
    return means.sum(1) / (volumes > 0).sum(1).clamp(min=1)
