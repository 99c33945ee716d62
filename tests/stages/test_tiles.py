import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fissura.models.registry import SEGMENTER_NAME, load_model
from fissura.models.runtime import OnnxSegmenter, occupy_core
from fissura.stages.tiles import segment_in_tiles
from fissura.synthetic.strokes import sample_crack_path
from fissura.synthetic.wall import render_wall


@given(st.integers(1, 300), st.integers(1, 300), st.sampled_from([64, 96, 128, 256]))
def test_tiling_preserves_every_pixel_position(height, width, tile_px):
    rgb = np.random.default_rng(0).integers(0, 255, (height, width, 3), np.uint8)

    def subsample_tile(tile):
        assert (tile.shape[0] % 32, tile.shape[1] % 32) == (4, 4)
        return tile[2:-2:2, 2:-2:2, 0], tile[2:-2:2, 2:-2:2, 1]

    first, second = segment_in_tiles(subsample_tile, rgb, tile_px)
    assert np.array_equal(first, rgb[::2, ::2, 0])
    assert np.array_equal(second, rgb[::2, ::2, 1])


def test_a_worker_that_has_no_idle_core_gets_the_same_maps(monkeypatch):
    segment = OnnxSegmenter(load_model().get_verified_path(SEGMENTER_NAME))
    wall = render_wall((96, 96), [])
    expected = segment_in_tiles(segment, wall)
    monkeypatch.setattr("os.cpu_count", lambda: 1)
    monkeypatch.setattr(segment, "_session", None)
    with occupy_core():
        assert all(map(np.array_equal, segment_in_tiles(segment, wall), expected))


def test_the_shipped_segmenter_leaves_no_seams():
    crack = sample_crack_path(np.random.default_rng(0), (0, 40), (900, 860), 1.5)
    wall = render_wall((900, 900), [crack])
    segment = OnnxSegmenter(load_model().get_verified_path(SEGMENTER_NAME))
    whole, tiled = segment_in_tiles(segment, wall)[0], segment_in_tiles(segment, wall, 320)[0]
    assert (whole > 128).sum() > 1000
    assert cv2.absdiff(whole, tiled).max() < 0.12 * 255
