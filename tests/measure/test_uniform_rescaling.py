from dataclasses import fields

import numpy as np
import pytest
from helpers.factories import make_crack
from helpers.review import render_review_wall

from fissura.measure.readings import rescale_cracks
from fissura.measure.uniform_rescaling import can_rescale_uniformly, rescale_uniformly
from fissura.results import Crack, Scale
from fissura.survey.records import decode_crack, encode_crack


def approximate(expected):
    return None if expected is None else pytest.approx(expected, rel=1e-3, nan_ok=True)


@pytest.fixture(scope="module")
def cracks(inspector):
    """Measured cracks, and random forks of each width kind, as a survey stores them."""
    lines = [(20, 30), (220, 30)], [(120, 30), (120, 150)]
    kinds = ["measured", "unknown", "upper_bound"]
    forks = [
        make_crack(*lines, width_px=tuple(widths), kind=kinds[index % 3], error=0.2)
        for index, widths in enumerate(np.random.default_rng(0).uniform(1, 9, (9, 2)))
    ]
    measured = inspector(render_review_wall(), mm_per_px=0.5).cracks
    return [decode_crack(*encode_crack(c)) for c in (*measured, *rescale_cracks(forks, None))]


@pytest.mark.parametrize(
    "scale", [None, Scale(0.2), Scale(0.3, relative_error=0.05, error_per_mm=0.001)]
)
def test_it_gives_what_summarizing_again_gives(cracks, scale):
    assert all(can_rescale_uniformly(crack, Scale(0.5), scale) for crack in cracks)
    results = rescale_uniformly(cracks, scale)
    for actual, expected in zip(results, rescale_cracks(cracks, scale), strict=True):
        for name in (field.name for field in fields(Crack) if "_mm" in field.name):
            assert getattr(actual, name) == approximate(getattr(expected, name)), name
        for branch, expected_branch in zip(actual.branches, expected.branches, strict=True):
            for name in ("width_mm", "width_high_mm"):
                assert getattr(branch, name) == approximate(getattr(expected_branch, name))


def test_it_does_not_apply_with_perspective(cracks):
    tilted = Scale(0.2, homography=(0.2, 0, 0, 0, 0.2, 0, 0, 0.001, 1))
    assert not can_rescale_uniformly(cracks[0], tilted, None)
    assert not can_rescale_uniformly(cracks[0], None, tilted)
