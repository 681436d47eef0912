"""Predicts a radiotherapy plan's 3D dose. For research only: not a medical device.

The public functions are in `dosepred.api`. They are apart from this file so that a command loads only what it needs.
"""

from dosepred.version import VERSION as __version__

__all__ = ["__version__"]
