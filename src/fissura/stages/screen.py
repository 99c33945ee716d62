"""The screening stage: a classifier rules out the tiles of an image that hold no crack."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from fissura.geometry.tiling import compute_tile_grid
from fissura.models.runtime import open_session
from fissura.models.weights import UAV_SAM_DIRECTORY, WeightsRecord
from fissura.stages.tiles import pad_to_min_size

#: CrackClassCNN scores each square of this side in a tile; a tile's score is their maximum.
SQUARE_PX = 32
#: A strip this narrow beyond a single tile is skipped, since it would add three tiles.
_MAX_IGNORED_STRIP_PX = 4
_MIN_PROBABILITY = 1e-6
#: The identity, a half turn, and the two diagonal reflections. Each is its own inverse.
_ORIENTATIONS: tuple[Callable[[np.ndarray], np.ndarray], ...] = (
    lambda square: square,
    lambda square: square[::-1, ::-1],
    lambda square: square.swapaxes(0, 1),
    lambda square: square.swapaxes(0, 1)[::-1, ::-1],
)


class ScreenStage:
    """Classifies tiles at the image's full resolution. Thread-safe."""

    def __init__(self, model: str | Path | None = None) -> None:
        directory = Path(model or UAV_SAM_DIRECTORY)
        self.weights = WeightsRecord.read(directory, "screen")
        self.file = self.weights.get_verified_path()
        self._session = open_session(self.file)
        self.label = self.weights.label

    def __call__(self, rgb: np.ndarray) -> np.ndarray:
        """Return each square's crack probability, float32; zero in tiles that are ruled out."""
        squares_per_side = self.weights.size_px // SQUARE_PX
        probabilities = np.zeros([-(-side // SQUARE_PX) for side in rgb.shape[:2]], np.float32)
        for tile in compute_tile_grid(probabilities.shape, squares_per_side):
            rows, columns = (slice(s.start * SQUARE_PX, s.stop * SQUARE_PX) for s in tile.read)
            tile_probabilities, region = (
                self._predict_squares(rgb[rows, columns]),
                probabilities[tile.read],
            )
            if tile_probabilities.max() >= self.weights.accept:
                tile_probabilities = np.broadcast_to(
                    tile_probabilities, (squares_per_side, squares_per_side)
                )[: len(region), : region.shape[1]]
                np.maximum(
                    region, tile_probabilities + np.finfo(tile_probabilities.dtype).tiny, out=region
                )
        return probabilities

    def has_crack(self, rgb: np.ndarray) -> bool:
        """Classify a whole (H, W, 3) uint8 image: true if any tile, unscaled, is positive."""
        tiles = compute_tile_grid(rgb.shape[:2], self.weights.size_px)
        if max(rgb.shape) <= self.weights.size_px + _MAX_IGNORED_STRIP_PX:
            del tiles[1:]
        return any(
            self._predict_squares(rgb[tile.read]).max() >= self.weights.accept for tile in tiles
        )

    def _predict_squares(self, tile: np.ndarray) -> np.ndarray:
        """Return each square's probability, from the mean logit of four orientations of `tile`."""
        tile = pad_to_min_size(tile, self.weights.size_px)
        logits = []
        for orient in _ORIENTATIONS:
            (batch,) = self._session.run(None, {"rgb": np.ascontiguousarray(orient(tile))[None]})
            probabilities = orient(batch[0]).clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
            logits.append(np.log(probabilities / (1 - probabilities)))
        return 1 / (1 + np.exp(-np.mean(logits, axis=0)))


def upsample_nearest(values: np.ndarray, factor: int, size_hw: tuple[int, ...]) -> np.ndarray:
    """Upsample a 2D array by an integer `factor` (nearest neighbor) and crop it to `size_hw`."""
    return values.repeat(factor, axis=0).repeat(factor, axis=1)[: size_hw[0], : size_hw[1]]
