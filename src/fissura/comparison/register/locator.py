"""Render where a registered crack and its stations are, so that they can be found on site."""

import numpy as np

from fissura.comparison.before_after import encode_window
from fissura.comparison.register.results import Locator
from fissura.comparison.register.tracking import Track
from fissura.geometry.homography import build_window_transform

_SIZE_WH = np.array([400, 260])
#: The window exceeds the crack's bounding box by this factor, to show its surroundings.
_MARGIN_FACTOR = 1.3


def render_locator(track: Track) -> Locator:
    """Return the whole crack in the image that first listed it."""
    image, centerlines = track.first_image.image, track.first_image.centerlines
    centerline = centerlines.select_crack(track.crack_index)[0]
    low_xy, high_xy = centerline.points_xy.min(axis=0), centerline.points_xy.max(axis=0)
    pixels = image.epoch.get_matching_image(image.photo_id)
    zoom = max(_MARGIN_FACTOR * ((high_xy - low_xy) / _SIZE_WH).max(), pixels.downscale_factor)
    origin_xy = (low_xy + high_xy - zoom * _SIZE_WH) / 2
    lines = np.split((centerline.points_xy - origin_xy) / zoom, centerline.polylines.first_rows[1:])
    stations_xy = centerlines.points_xy[[station.rows[0] for station in track.stations[1:]]]
    return Locator(
        encode_window(pixels, build_window_transform(zoom, origin_xy), _SIZE_WH),
        tuple(_SIZE_WH.tolist()),
        tuple(lines),
        tuple(map(tuple, ((stations_xy - origin_xy) / zoom).round(1).tolist())),
    )
