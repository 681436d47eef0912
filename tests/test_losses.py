import math

import pytest
import torch

from dosepred.models.generator import gaussian_kl
from dosepred.models.inputs import NO_MODE
from dosepred.training import losses
from dosepred.training.optimiser import orthogonalised


def volume(*rows):
    """(1, rows, 1, 1, voxels)"""
    return torch.tensor(rows, dtype=torch.float32)[None, :, None, None]


REFERENCE, PREDICTED = volume([4, 2, 1, 0]), volume([3, 2.5, 1, 2])
ROIS = volume([1, 1, 0, 0], [0, 0.5, 1, 0.5], [0, 0, 0, 0])
LOG_3 = math.log(3)


def test_reconstruction_counts_only_known_voxels():
    assert losses.reconstruction_loss(REFERENCE, PREDICTED, volume([1, 1, 1, 0])).item() == pytest.approx(1.5 / 3)


def test_sdv_is_equation_13_without_imputed_rois():
    first, second = (4 * 1 + 2 * 0.5) / 2, 0.5 * 2 * 0.5 / 2
    assert losses.sdv_loss(REFERENCE, PREDICTED, ROIS).item() == pytest.approx((first + second) / 2)


def test_sdv_property_1_higher_doses_weigh_more():
    predicted = (REFERENCE + 0.1).requires_grad_()
    losses.sdv_loss(REFERENCE, predicted, volume([1, 1, 1, 1])).backward()
    assert predicted.grad.flatten().tolist() == [1, 0.5, 0.25, 0]


def test_sdv_property_2_sees_a_swap_that_the_dvh_does_not():
    swapped = REFERENCE[..., [1, 0, 2, 3]]
    assert torch.equal(swapped.sort().values, REFERENCE.sort().values)
    assert losses.sdv_loss(REFERENCE, swapped, ROIS[:, :1]).item() == (4 * 2 + 2 * 2) / 2
    assert losses.sdv_loss(REFERENCE, REFERENCE, ROIS).item() == 0


def test_adversarial_losses():
    real, generated = torch.tensor([[LOG_3]]), torch.tensor([[-2 * LOG_3]])  # D gives 3/4 and 1/10
    assert losses.discriminator_loss(real, generated).item() == pytest.approx(-math.log(0.75) - math.log(0.9))
    assert losses.adversarial_loss(generated).item() == pytest.approx(math.log(10))


def test_classification_skips_a_missing_mode():
    loss = losses.classification_loss(torch.tensor([[LOG_3, 0]] * 3), torch.tensor([0, 1, NO_MODE]))
    assert loss.tolist() == pytest.approx([-math.log(0.75), -math.log(0.25), 0])


@pytest.mark.parametrize(("mode", "in_mode"), [(0, 0.25), (NO_MODE, 0)])
def test_miss_consistency(mode, in_mode):
    logits = torch.tensor([[LOG_3, 0]]), torch.zeros(1, 2)
    loss = losses.miss_consistency_loss(PREDICTED, REFERENCE, ROIS, *logits, torch.tensor([mode]))
    assert loss.item() == pytest.approx((1.5 / 2 + 1.25 / 2) / 2 + in_mode)


def test_kl_agrees_with_torch():
    mean, log_sd, prior_mean, prior_log_sd = torch.randn(4, 2, 6, generator=torch.Generator().manual_seed(0))
    normals = (torch.distributions.Normal(m, s.exp()) for m, s in ((mean, log_sd), (prior_mean, prior_log_sd)))
    expected = torch.distributions.kl_divergence(*normals).sum(1)
    torch.testing.assert_close(gaussian_kl(mean, log_sd, prior_mean, prior_log_sd), expected)


@pytest.mark.parametrize("shape", [(8, 60), (30, 5)])
def test_muon_brings_singular_values_near_one(shape):
    values = torch.linalg.svdvals(orthogonalised(torch.randn(shape, generator=torch.Generator().manual_seed(0)) * 1e-4))
    assert 0.6 < values.min() <= values.max() < 1.25
