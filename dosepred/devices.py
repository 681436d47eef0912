"""Where torch runs, and in what precision."""

import torch

from dosepred.errors import UsageError


def pick_device(name: str = "auto") -> torch.device:
    """`auto` is a CUDA GPU if there is one, else the CPU."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = name.lower().partition(":")
    if kind == "cpu" or (kind == "cuda" and (index or "0").isdigit() and int(index or 0) < torch.cuda.device_count()):
        return torch.device(name.lower() if kind == "cuda" else kind)
    raise UsageError(f"--device {name} is not available. Use auto, cpu or, with a GPU, cuda[:N].")


def has_bf16(device: torch.device) -> bool:
    """Whether bfloat16 is done in hardware. Emulated, it is far slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()
