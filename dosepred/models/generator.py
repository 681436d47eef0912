"""The generator G: a backbone between the inputs and a dose."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dosepred.errors import DosepredError
from dosepred.models.inputs import DOSE_SCALE, FLAGS, GATE_CHANNELS, Inputs
from dosepred.models.recipe import Network
from dosepred.models.unets import Encoder, UNet, convolution

DOSE_FEATURES = 2
_LATENT = 6
_FLAG_GAIN = 10.0  # a flag has one weight, which must cross the sigmoid within hundreds of steps


class Generated(NamedTuple):
    """The dose is `expected × (1 + streaks)`. `coarse` is a cascade's first dose, and `kl` a PUNet's divergence."""

    expected: Tensor
    streaks: Tensor
    coarse: Tensor | None = None
    kl: Tensor | None = None

    @property
    def dose(self) -> Tensor:
        return self.expected * (1 + self.streaks)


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
            self.body = UNet(channels, gates, widths, residual=kind == "drunet")
        if kind == "cascade-unet":
            self.coarse_head = convolution(features, 1, 1, gain=0.05)
            self.second = UNet(channels + features, gates, [2 * width for width in widths], residual=False)
            features *= 2
        if kind == "punet":
            self.prior, self.posterior = (Encoder(channels + extra, widths, 2 * _LATENT) for extra in (0, 1))
            self.combine = convolution(features + _LATENT, features, 1)
        self.head = convolution(features, 1, 1, gain=0.05)
        self.streak_head = _StreakDepth(features) if network.conditions else None

    @property
    def is_local(self) -> bool:
        """Whether it gives the same dose on inputs of any size. The others see the body one crop at a time."""
        return self.network.backbone not in ("punet", "swinunetr")

    @property
    def size_multiple(self) -> int:
        return 2 ** (len(self.network.widths) - 1)

    def forward(self, inputs: Inputs, reference: Tensor | None = None) -> Generated:
        images, gates = inputs.images(self.network), inputs.gates()
        size = images.shape[2:]
        images = _padded(images, self.size_multiple)
        features = self.body(images, gates if self.network.conditions else gates[:, :0])

        def dose_from(head: nn.Module, features: Tensor) -> Tensor:
            dose = head(features)[..., : size[0], : size[1], : size[2]].float()  # bf16 steps by 0.5 Gy near 70 Gy
            return (dose + inputs.base_dose() * DOSE_SCALE if self.network.dose_plate else dose) * (inputs.body > 0)

        coarse = kl = None
        if self.network.backbone == "cascade-unet":
            coarse = dose_from(self.coarse_head, features)
            features = self.second(torch.cat([images, features], 1), gates)
        if self.network.backbone == "punet":
            latent, kl = self._latent(images, inputs.noise, reference)
            latent = latent[..., None, None, None].expand(-1, -1, *features.shape[2:])
            features = F.silu(self.combine(torch.cat([features, latent], 1)))
        streaks = images.new_zeros(())
        if self.streak_head:
            streaks = (
                self.streak_head(features, inputs.flags())[..., : size[0], : size[1], : size[2]] * inputs.streaks()
            )
        return Generated(dose_from(self.head, features), streaks, coarse, kl)

    def _latent(self, images: Tensor, noise: Tensor, reference: Tensor | None) -> tuple[Tensor, Tensor | None]:
        mean, log_sd = prior = self.prior(images).chunk(2, 1)
        kl = None
        if reference is not None:
            truth = _padded(reference / DOSE_SCALE, self.size_multiple)
            mean, log_sd = self.posterior(torch.cat([images, truth], 1)).chunk(2, 1)
            kl = gaussian_kl(mean, log_sd, *prior)
        return mean + log_sd.exp() * noise[:, :_LATENT], kl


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
        depth, height, width = images.shape[2:]
        padded = _padded(torch.cat([images, gates.expand(-1, -1, depth, height, width)], 1), 32)
        with torch.autocast("cpu", enabled=False):  # its deepest volumes are too thin: see `_Convolution`
            return self.net(padded)[..., :depth, :height, :width]


def _padded(images: Tensor, multiple: int) -> Tensor:
    padding = [extra for size in images.shape[:1:-1] for extra in (0, -size % multiple)]
    return F.pad(images, padding) if any(padding) else images
