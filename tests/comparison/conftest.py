from dataclasses import replace

import cv2
import pytest
from helpers.visits import CUT, SIZE_HW, make_crack, simulate_revisit

from fissura import Survey
from fissura.survey.encoded_inspection import encode_inspection
from fissura.synthetic.wall import render_wall


@pytest.fixture(scope="module")
def before():
    return render_wall(
        SIZE_HW,
        [make_crack("unchanged"), make_crack("longer", length_fraction=CUT), make_crack("wider")],
    )


@pytest.fixture(scope="module")
def after():
    cracks = [
        make_crack("unchanged"),
        make_crack("longer"),
        make_crack("wider", 3),
        make_crack("new", 1.5),
    ]
    return simulate_revisit(render_wall(SIZE_HW, cracks))


@pytest.fixture(scope="module")
def inspections_by_jpeg():
    return {}


@pytest.fixture
def survey(inspector, inspections_by_jpeg, tmp_path):
    """A factory of surveys from images by name; `alter` changes each result before it is stored."""

    def create_survey(name, images, alter=lambda result: result):
        with Survey.create(tmp_path / name) as store:
            for index, (source, rgb) in enumerate(images.items()):
                file = tmp_path / f"{name}-{index}.jpg"
                cv2.imwrite(str(file), rgb[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 90])
                if (jpeg := file.read_bytes()) not in inspections_by_jpeg:
                    inspections_by_jpeg[jpeg] = inspector.inspect(file, mm_per_px=0.2)
                result = replace(inspections_by_jpeg[jpeg], source=source, path=file)
                store.add_inspection(encode_inspection(alter(result)))
        return tmp_path / name

    return create_survey
