"""Combines the network's width with the rectangle transform's, and gives its confidence interval.

The network is independent of the tone curve, but it reads a faint, blurred hairline two to five
times as wide as reference measurements do. The rectangle transform is right there, and more precise
in a sharp photo, but it follows the tone curve. Widths are in the network's encoding, as (M,).
"""

import numpy as np

from fissura.measure.profile import apply_ramp

#: The network encodes a width as the logarithm of the width plus this, so that its errors are
#: absolute for a hairline and relative for a wide crack.
WIDTH_OFFSET_PX = 0.5
_MIN_WIDTH_PX = 0.1
#: The encoded difference from the network over which the rectangle transform's weight falls off.
_AGREEMENT_SCALE = 0.45
#: That weight is whole for an edge that rises within the first length, and zero from the second.
_SHARP_FLANK_PX, _BLURRED_FLANK_PX = 1.5, 2.2
#: It is also whole up to the first width, where a faint valley's edges are too noisy to judge.
_HAIRLINE_PX, _RESOLVED_PX = 1.0, 1.7
#: The upper limit on a width is ignored up to the first predicted error, and holds from the second.
_CERTAIN_ERROR, _UNCERTAIN_ERROR = 0.1, 0.25
#: That limit as a multiple of the rectangle transform's width without haze, at these gray levels
#: of the wall. A camera's tone curve lowers the contrast of a bright wall.
_WALL_LEVELS, _MAX_WIDTH_RATIOS = (100, 140, 190), (0.9, 1.0, 1.3)
#: The limit allows for haze this many times as bright as the black level, which leaves at least
#: this fraction of the contrast. Both were chosen for stability under added haze.
_HAZE_RATIO, _MIN_TRANSMISSION = 1.2, 0.15
#: Half the 90% confidence interval in units of the predicted error, chosen on real profiles.
_INTERVAL_FACTOR = 2.1
#: The error that the network cannot see in a strip, fitted on real profiles.
_MODEL_ERROR = 0.1
#: The greatest predicted error that counts below and above the width. On real profiles the
#: limited width errs no more than this, and is too great more often than too small.
_MAX_ERRORS = np.array([[0.19], [0.15]], np.float32)
#: A hairline on a blank wall looks like a wider crack in haze. So its interval reaches at least
#: this far below it. The margin is whole up to the first width, and zero from the second.
_HAIRLINE_MARGIN, _AMBIGUOUS_PX, _UNAMBIGUOUS_PX = 0.55, 1.5, 3.5
#: It applies from this haze on, and wholly from the second: a true black rules haze out.
_NO_HAZE, _POSSIBLE_HAZE = 0.15, 0.4


def decode_width(encoded: np.ndarray) -> np.ndarray:
    """Convert the network's encoding of widths to pixels."""
    return np.maximum(np.exp(encoded) - WIDTH_OFFSET_PX, _MIN_WIDTH_PX)


def decode_interval(opening: np.ndarray, error: np.ndarray, haze: np.ndarray) -> np.ndarray:
    """Compute each width and its 90% confidence interval, in pixels.

    `opening` and `error` are (M,), in the network's encoding, and `haze` is the black level as a
    fraction of the wall's gray level. The result is (3, M): the width, the lower limit and the
    upper limit.
    """
    below, above = np.sqrt(
        (_INTERVAL_FACTOR * np.minimum(error, _MAX_ERRORS)) ** 2 + _MODEL_ERROR**2
    )
    is_ambiguous = apply_ramp(decode_width(opening), _UNAMBIGUOUS_PX, _AMBIGUOUS_PX)
    is_ambiguous *= apply_ramp(haze, _NO_HAZE, _POSSIBLE_HAZE)
    below = np.maximum(below, _HAIRLINE_MARGIN * is_ambiguous)
    return decode_width(np.array([opening, opening - below, opening + above]))


def blend_sharp_widths(
    opening: np.ndarray, by_area: np.ndarray, flank_px: np.ndarray
) -> np.ndarray:
    """Move the network's `opening` towards the rectangle transform's `by_area` where it is sharp.

    A small disagreement is mostly the network's noise, and a large one is its tone correction.
    `flank_px` is the length of the softer edge.
    """
    difference = by_area - opening
    is_sharp = apply_ramp(flank_px, _BLURRED_FLANK_PX, _SHARP_FLANK_PX)
    is_hairline = apply_ramp(decode_width(opening), _RESOLVED_PX, _HAIRLINE_PX)
    weight = np.exp(-((difference / _AGREEMENT_SCALE) ** 2)) * np.maximum(is_sharp, is_hairline)
    return opening + weight * difference


def limit_uncertain_widths(
    opening: np.ndarray,
    by_area: np.ndarray,
    error: np.ndarray,
    filled_probability: np.ndarray,
    wall_level: np.ndarray,
    haze: np.ndarray,
) -> np.ndarray:
    """Limit `opening` to the width that the valley's darkness supports, where `error` is large.

    Args:
        by_area: The rectangle transform's width, which assumes a dark interior and no haze.
        filled_probability: A filled stretch is pale, so its darkness does not limit its width.
        wall_level: The wall's gray level. `haze` is the image's black level as a fraction of it.
    """
    transmission = np.maximum(1 - _HAZE_RATIO * haze, _MIN_TRANSMISSION)
    max_px = (
        np.interp(wall_level, _WALL_LEVELS, _MAX_WIDTH_RATIOS)
        * decode_width(by_area)
        / transmission
    )
    excess = np.maximum(opening - np.log(max_px + WIDTH_OFFSET_PX), 0)
    uncertainty = apply_ramp(error, _CERTAIN_ERROR, _UNCERTAIN_ERROR)
    return opening - uncertainty * (1 - filled_probability) * excess
