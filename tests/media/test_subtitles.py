"""Position and zoom from DJI's subtitle files."""

import numpy as np
import pytest

import fissura
from fissura.media.video.subtitles import FlightLog
from fissura.media.video.writing import VideoWriter
from fissura.synthetic.wall import render_wall


def write_subtitles(path, records, **options):
    cues = (
        f"{s + 1}\n00:00:{s:02d},000 --> 00:00:{s + 1:02d},000\n{r}\n\n"
        for s, r in enumerate(records)
    )
    path.with_suffix(".SRT").write_text("".join(cues), **options)
    return FlightLog(path)


@pytest.mark.parametrize(
    ("name", "gps", "focal_35mm"),
    [
        ("air2s", (41.424724, 2.234156), 24),
        ("matrice_300", (36.6146, -6.112), None),
        ("p4_rtk", (-34.237922, -58.851745), None),
        ("p4p_sample", (47.4692, 8.209), None),
    ],
)
def test_real_subtitles(shared, name, gps, focal_35mm):
    log = FlightLog(shared / f"data/formats/dji-srt/{name}.mp4")
    assert (log.get_metadata(0).gps, log.get_effective_focal(0)) == (gps, focal_35mm)


@pytest.mark.parametrize(
    ("records", "expected_mm"),
    [
        (["[focal_len : 240] [dzoom_ratio: 10000]", "[focal_len : 240] [dzoom_ratio: 20000]"], 48),
        (["[focal_len: 24.00] [dzoom_ratio: 1.00]", "[focal_len: 48.00] [dzoom_ratio: 2.00]"], 48),
        (["[focal_len: 48.00] [dzoom_ratio: 2.00]"] * 2, None),
        (["[focal_len\xa0:\xa0240]"] * 2, 24),
        (["GPS (0, 0, 0)", "\0 focal_len : -"], None),
    ],
)
def test_digital_zoom_counts_once_or_leaves_the_focal_length_unknown(
    tmp_path, records, expected_mm
):
    log = write_subtitles(tmp_path / "a.mp4", records, encoding="utf-8-sig", newline="\r\n")
    assert (log.get_effective_focal(1.5), log.get_metadata(0).gps) == (expected_mm, None)


def test_a_video_takes_its_position_and_focal_length_from_its_subtitles(tmp_path):
    path, wall = tmp_path / "a.mp4", render_wall((270, 600), [])
    with VideoWriter(path, 10) as writer:
        for index in range(10):
            writer.write(index / 10, np.ascontiguousarray(wall[:, 8 * index :][:, :480]))
    write_subtitles(path, ["[focal_len : 480] [latitude: 41.5] [longtitude: 2.25]"])
    fissura.inspect_files(path, tmp_path / "s", scale=fissura.ScaleOptions(distance_m=2))
    with fissura.Survey.open(tmp_path / "s") as survey:
        (section,) = survey.inspections()
    assert section.gps == (41.5, 2.25)
    assert section.scale.mm_per_px == pytest.approx(
        2000 / 48 * 43.27 / np.hypot(480, 270), rel=0.03
    )
