"""The generator G: a backbone between the inputs and a dose."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dosepred.errors import DosepredError
from dosepred.models.inputs import DOSE_SCALE, FLAGS, GATE_CHANNELS, GUIDES, Inputs
from dosepred.models.recipe import Network
from dosepred.models.unets import Encoder, UNet, convolution, cropped, doubled, padded

DOSE_FEATURES = 2
_LATENT = 6
_FLAG_GAIN = 10.0  # a flag has one weight, which must cross the sigmoid within hundreds of steps
_USUAL_LOG_ERROR = -2.0


class Generated(NamedTuple):
    """The dose is `expected × (1 + streaks)`, and `terms` give `expected` on any grid: see `corrected`.

    `log_error` is the logarithm of the mean absolute error that the network expects of itself. `coarse` is a cascade's
    first dose, and `kl` a PUNet's divergence.
    """

    terms: Tensor
    expected: Tensor
    streaks: Tensor
    log_error: Tensor
    coarse: Tensor | None = None
    kl: Tensor | None = None

    @property
    def dose(self) -> Tensor:
        return self.expected * (1 + self.streaks)


def corrected(terms: Tensor, guides: Tensor) -> Tensor:
    """The scaled dose plate, plus the first term, plus any others times their guides.

    Terms are smooth and may be interpolated. The guides bring the edges of the case's own voxels.
    """
    dose = guides[:, -1:] * DOSE_SCALE + terms[:, :1]
    return dose + (terms[:, 1:] * guides).sum(1, keepdim=True) if terms.shape[1] > 1 else dose


class Generator(nn.Module):
    """Gives the scaled dose. `reference` is only for the posterior of a PUNet in training."""

    def __init__(self, network: Network, channels: int) -> None:
        super().__init__()
        self.network = network
        gates, widths, kind = GATE_CHANNELS * network.conditions, network.widths, network.backbone
        features = widths[0]
        if kind == "swinunetr":
            self.body: nn.Module = _Swin(channels + gates, features)
        else:
            self.body = UNet(channels, gates, widths, kind == "drunet", network.patch, network.dropout)
        if kind == "cascade-unet":
            self.coarse_head = _Head(features, 1)
            self.second = UNet(channels + features, gates, [2 * width for width in widths], False, 1, network.dropout)
            features *= 2
        if kind == "punet":
            self.prior, self.posterior = (Encoder(channels + extra, widths, 2 * _LATENT) for extra in (0, 1))
            self.combine = convolution(features + _LATENT, features, 1)
        self.head = _Head(features, network.patch)
        self.streak_head = _StreakDepth(features) if network.conditions else None
        self.error_head = convolution(features, 1, 1, gain=0.0)

    def forward(self, inputs: Inputs, reference: Tensor | None = None) -> Generated:
        network, gates, body = self.network, inputs.gates(), inputs.body
        images, guides = padded(inputs.images(network), network.patch), inputs.guides()
        features = self.body(images, gates if network.conditions else gates[:, :0])

        def at_voxels(patches: Tensor) -> Tensor:
            return cropped(doubled(patches) if network.patch > 1 else patches, body)

        coarse = kl = None
        if network.backbone == "cascade-unet":
            coarse = corrected(self.coarse_head(features), guides) * (body > 0)
            features = self.second(torch.cat([images, features], 1), gates)
        if network.backbone == "punet":
            latent, kl = self._latent(inputs.images(network), inputs.noise, reference)
            latent = latent[..., None, None, None].expand(-1, -1, *features.shape[2:])
            features = F.silu(self.combine(torch.cat([features, latent], 1)))
        streaks = torch.zeros_like(body)
        if self.streak_head:
            streaks = at_voxels(self.streak_head(features, inputs.flags())) * inputs.streaks()
        terms = cropped(self.head(features), body)
        log_error = at_voxels(self.error_head(features.detach()).float() + _USUAL_LOG_ERROR)
        return Generated(terms, corrected(terms, guides) * (body > 0), streaks, log_error, coarse, kl)

    def _latent(self, images: Tensor, noise: Tensor, reference: Tensor | None) -> tuple[Tensor, Tensor | None]:
        mean, log_sd = prior = self.prior(images).chunk(2, 1)
        kl = None
        if reference is not None:
            mean, log_sd = self.posterior(torch.cat([images, reference / DOSE_SCALE], 1)).chunk(2, 1)
            kl = gaussian_kl(mean, log_sd, *prior)
        return mean + log_sd.exp() * noise[:, :_LATENT], kl


class _Head(nn.Module):
    """The terms of the dose, in fp32: bf16 steps by 0.5 Gy near 70 Gy.

    A patch has a term for each guide too, and adds a value of its own for each of its eight voxels.
    """

    def __init__(self, features: int, patch: int) -> None:
        super().__init__()
        self.terms = convolution(features, 1 if patch == 1 else 1 + GUIDES, 1, gain=0.05)
        self.detail = convolution(features, 8, 1, gain=0.0) if patch > 1 else None

    def forward(self, features: Tensor) -> Tensor:
        terms = self.terms(features).float()
        if not self.detail:
            return terms
        terms, detail = doubled(terms), self.detail(features).float().unflatten(1, (2, 2, 2))
        first = terms[:, :1] + detail.permute(0, 4, 1, 5, 2, 6, 3).reshape(terms[:, :1].shape)
        return torch.cat([first, terms[:, 1:]], 1)


class _StreakDepth(nn.Module):
    """How far, from 0 to 1, the dose at each voxel follows the streaks of the noise."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.local, self.by_flags = convolution(features, 1, 1, gain=0.05), convolution(FLAGS, 1, 1, gain=0.0)

    def forward(self, features: Tensor, flags: Tensor) -> Tensor:
        return torch.sigmoid(self.local(features).float() + _FLAG_GAIN * self.by_flags(flags).float())


def gaussian_kl(mean: Tensor, log_sd: Tensor, prior_mean: Tensor, prior_log_sd: Tensor) -> Tensor:
    spread = ((2 * log_sd).exp() + (mean - prior_mean) ** 2) / (2 * prior_log_sd).exp()
    return (prior_log_sd - log_sd + (spread - 1) / 2).sum(1)


class ModeEncoder(Encoder):
    """E: the logits of each mode, from a scaled dose alone."""

    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__(DOSE_FEATURES, widths, 2)

    def forward(self, images: Tensor) -> Tensor:
        return super().forward(dose_features(images))


def dose_features(dose: Tensor) -> Tensor:
    """A scaled dose, and the local contrast of its root in each slice.

    What tells a real dose from a blurred one, or one mode from another, is faint edges far from the target.
    """
    root = (dose.clamp(min=0) + 0.05).sqrt()
    planes = root.flatten(1, 2)
    contrast = planes - F.avg_pool2d(planes, 3, 1, 1, count_include_pad=False)
    return torch.cat([dose / DOSE_SCALE, 16 * contrast.view_as(dose)], 1).contiguous(
        memory_format=torch.channels_last_3d
    )


class _Swin(nn.Module):
    """MONAI's SwinUNETR. It has no place for gates inside, so they enter with the images."""

    def __init__(self, inputs: int, features: int) -> None:
        super().__init__()
        try:
            from monai.networks.nets import SwinUNETR
        except ImportError:
            raise DosepredError(
                "SwinUNETR needs MONAI. Install dosepred with its extra: pip install '.[swin]'"
            ) from None
        norm = ("group", {"num_groups": 4})  # its default cannot take the single voxel that a small crop comes down to
        self.net = SwinUNETR(inputs, features, feature_size=12 * max(1, features // 12), norm_name=norm)

    def forward(self, images: Tensor, gates: Tensor) -> Tensor:
        gated = torch.cat([images, gates.expand(-1, -1, *images.shape[2:])], 1)
        with torch.autocast("cpu", enabled=False):  # its deepest volumes are too thin: see `_Convolution`
            return cropped(self.net(padded(gated, 32)), images)
