"""Pixel values along short rays, read without touching the rest of the image."""

from functools import singledispatch
from typing import Any

import cv2
import numpy as np

#: OpenCV's `remap` takes neither a source nor a map with a side of 32,767 or more.
_MAX_REMAP_SIDE = 32_000
_NO_MAP = np.empty((0, 0), np.float32)


@singledispatch
def sample_rays(
    rgb: Any, origins_xy: np.ndarray, steps_xy: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    """Sample an (H, W, 3) uint8 image bilinearly at `origin + offset * step`.

    Beyond the frame the nearest pixel is read. An image type that is too large to hold in memory
    registers its own implementation.

    Args:
        origins_xy: (N, 2), the origin of each ray in pixels.
        steps_xy: (N, 2), the displacement of each ray per unit of offset.
        offsets: (K,), the same for every ray.

    Returns:
        (N, K, 3) uint8.
    """
    if len(origins_xy) > _MAX_REMAP_SIDE:
        return _sample_in_halves(rgb, origins_xy, steps_xy, offsets)
    if max(rgb.shape) > _MAX_REMAP_SIDE:
        radius = np.abs(steps_xy).max() * np.abs(offsets).max() + 2
        last_xy = np.array(rgb.shape[1::-1]) - 1
        left, top = np.clip(origins_xy.min(axis=0) - radius, 0, last_xy).astype(int)
        right, bottom = np.clip(origins_xy.max(axis=0) + radius, 0, last_xy).astype(int) + 1
        if max(right - left, bottom - top) > _MAX_REMAP_SIDE:
            return _sample_in_halves(rgb, origins_xy, steps_xy, offsets)
        rgb, origins_xy = rgb[top:bottom, left:right], origins_xy - (left, top)
    # One matrix product gives the interleaved x and y of all samples.
    basis = np.zeros((4, len(offsets), 2), np.float32)
    basis[0, :, 0] = basis[1, :, 1] = 1
    basis[2, :, 0] = basis[3, :, 1] = offsets
    positions_xy = np.hstack([origins_xy, steps_xy], dtype=np.float32) @ basis.reshape(4, -1)
    # Fixed point is accurate to 1/32 px, and three times as fast.
    integer, fraction = cv2.convertMaps(
        positions_xy.reshape(-1, len(offsets), 2), _NO_MAP, cv2.CV_16SC2
    )
    return cv2.remap(rgb, integer, fraction, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def sample_across(
    rgb: np.ndarray, origins_xy: np.ndarray, steps_xy: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    """The gray levels of `sample_rays`, as (K, N) float32 with one column per ray."""
    gray = cv2.cvtColor(sample_rays(rgb, origins_xy, steps_xy, offsets), cv2.COLOR_RGB2GRAY)
    return cv2.transpose(gray).astype(np.float32)


def sample_colors_across(
    rgb: np.ndarray, origins_xy: np.ndarray, steps_xy: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    """The colors of `sample_rays`, as (K, N, 3) uint8 with one column per ray."""
    return cv2.transpose(sample_rays(rgb, origins_xy, steps_xy, offsets))


def to_gray(colors: np.ndarray) -> np.ndarray:
    """Convert (K, N, 3) uint8 RGB to (K, N) float32 gray levels."""
    return cv2.cvtColor(colors, cv2.COLOR_RGB2GRAY).astype(np.float32)


def _sample_in_halves(
    rgb: np.ndarray, origins_xy: np.ndarray, steps_xy: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    halves = zip(np.array_split(origins_xy, 2), np.array_split(steps_xy, 2), strict=True)
    return np.vstack([sample_rays(rgb, origins, steps, offsets) for origins, steps in halves])
