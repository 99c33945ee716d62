"""A photo's identity, the list of what was not inspected, and the precedence of scales."""

import io
import logging
import os
import random
import shutil
import sqlite3
from contextlib import closing
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pillow_heif
import pytest
import tifffile
from helpers.paths import TESTS_DIRECTORY
from PIL import Image, ImageCms, ImageOps
from PIL.ExifTags import GPS, IFD, Base
from typer.testing import CliRunner

import fissura
from fissura import FissuraError, ScaleOptions, Survey, inspect_files
from fissura.batch import runs
from fissura.batch.jobs import create_stream_job
from fissura.cli.main import app
from fissura.media.photos import read_photo
from fissura.survey.edits import Editor
from fissura.survey.store import database, paths
from fissura.synthetic.strokes import sample_crack_path
from fissura.synthetic.wall import render_wall


@pytest.fixture(autouse=True)
def use_site_directory(tmp_path, monkeypatch, inspector):
    monkeypatch.setattr(runs, "Inspector", lambda *_, **__: inspector)
    monkeypatch.chdir(tmp_path)
    Path("in/sub").mkdir(parents=True)


@cache
def render_image(seed=0, crack_count=1, size_hw=(200, 300)):
    rng = np.random.default_rng(seed)
    strokes = [
        sample_crack_path(rng, (20, 40 + 90 * index), (280, 70 + 90 * index), 3)
        for index in range(crack_count)
    ]
    return Image.fromarray(render_wall(size_hw, strokes, seed=seed))


def save_heic(image, path):
    pillow_heif.from_pillow(image).save(path, quality=80)


def save_video(path, frames):
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate=5, options={"crf": "20"})
        stream.codec_context.width, stream.codec_context.height = frames[0].size
        for frame in [*map(av.VideoFrame.from_image, frames), None]:
            container.mux(stream.encode(frame))


def build_exif(**tags):
    exif = Image.Exif()
    for name, value in tags.items():
        is_top_level = name in ("Make", "Model", "ImageDescription")
        (exif if is_top_level else exif.get_ifd(IFD.Exif))[Base[name]] = value
    return exif


def insert_exif(path, exif):
    """Change only the metadata of a JPEG that has no EXIF yet."""
    data, payload = Path(path).read_bytes(), exif.tobytes()
    segment = b"\xff\xe1" + (len(payload) + 2).to_bytes(2) + payload
    Path(path).write_bytes(data[:2] + segment + data[2:])


def run_cli(arguments="in", exit_code=0):
    result = CliRunner().invoke(app, f"inspect {arguments} -o s", catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output


def read_values(get_value=lambda photo: photo.scale and photo.scale.mm_per_px):
    with Survey.open("s") as survey:
        return {photo.source: get_value(photo) for photo in survey.inspections()}


def get_kinds(run):
    return {entry.source: entry.kind for entry in run.uninspected}


def reject_first_crack():
    with Survey.open("s") as survey:
        Editor(survey, survey.photo_ids()[0]).reject(1)


def test_a_copy_is_counted_once_and_gets_its_mask():
    render_image().save("in/a.jpg")
    shutil.copy("in/a.jpg", "in/sub/other.jpg")
    insert_exif("in/sub/other.jpg", build_exif(ImageDescription="Pier"))
    Path("rows.csv").write_text("source,element\nsub/other.jpg,Pier\n")
    assert "Left out sub/other.jpg: the same photo as a.jpg" in run_cli("in --photo-csv rows.csv")
    assert read_values(lambda photo: photo.element) == {"a.jpg": "Pier"}
    assert Path("s/masks/sub/other.png").read_bytes() == Path("s/masks/a.png").read_bytes()
    assert "sub/other.jpg" in Path("s/report.html").read_text(encoding="utf-8")
    run = inspect_files("in", "s")
    assert (run.totals.cracks, run.failures) == (1, [])
    assert get_kinds(run) == {"sub/other.jpg": "duplicate"}
    Path("in/a.jpg").unlink()
    assert inspect_files("in", "s").uninspected == []
    assert read_values(lambda photo: photo.element) == {"sub/other.jpg": "Pier"}
    assert [path.name for path in Path("s/masks").rglob("*.png")] == ["other.png"]


@pytest.mark.parametrize("is_later_run", [False, True])
@pytest.mark.parametrize("years", [(None, None), (2020, None), (2020, 2021)])
def test_a_captioned_copy_is_a_duplicate_whatever_its_name_size_and_time(years, is_later_run):
    for name, caption, year in zip(["a.jpg", "pier.jpg"], ["", "North pier"], years, strict=True):
        render_image().save(f"in/{name}")
        tags = {"DateTimeOriginal": f"{year}:05:06 07:08:09"} if year else {}
        insert_exif(f"in/{name}", build_exif(ImageDescription=caption, **tags))
        if is_later_run:
            inspect_files(f"in/{name}", "s")
    run = inspect_files("in", "s")
    assert (get_kinds(run), run.totals.cracks) == ({"pier.jpg": "duplicate"}, 1)


def test_only_jpegs_that_may_be_copies_are_decoded_before_their_inspection(monkeypatch):
    render_image().save("in/a.jpg")
    render_image().save("in/progressive.jpg", progressive=True)
    render_image(seed=1).save("in/other.jpg")
    decoded_names = []

    def record_read(path, page_index):
        decoded_names.append(path.name)
        return read_photo(path, page_index)

    monkeypatch.setattr("fissura.survey.fingerprints.read_photo", record_read)
    jobs = runs.plan_run(["in"], Path("out"), ScaleOptions())
    assert [job.input_file.source for job in jobs if job.omission] == ["progressive.jpg"]
    assert sorted(decoded_names) == ["a.jpg", "progressive.jpg"]


def test_a_copy_from_a_later_run_or_from_save_is_a_duplicate():
    render_image().save("in/a.png")
    inspect_files("in", "s")
    render_image().save("b.bmp")
    render_image().save("c.tif")
    fissura.inspect("c.tif").save("s")
    assert get_kinds(inspect_files("b.bmp", "s")) == {"b.bmp": "duplicate", "c.tif": "duplicate"}
    assert list(read_values()) == ["a.png"]


def test_heic_and_jpeg_of_one_shot_count_once_but_look_alikes_do_not_merge():
    for name, image in [("one", render_image()), ("two", render_image(1))]:
        save_heic(image, f"in/{name}.heic")
    render_image().save("in/one.jpg", quality=85)
    render_image(1, crack_count=2).save("in/two.jpg", quality=85)
    # A second exposure from a tripod.
    noise = np.random.default_rng(0).normal(0, 2, (200, 300, 3))
    noisy = (np.asarray(render_image()) + noise).clip(0, 255).astype(np.uint8)
    Image.fromarray(noisy).save("in/three.jpg", quality=85)
    run = inspect_files("in", "s")
    assert (get_kinds(run), run.totals.photos) == ({"one.heic": "duplicate"}, 4)
    assert len(list(Path("s/masks").iterdir())) == 5


@pytest.mark.parametrize("change", ["metadata", "metadata and name", "recompression"])
def test_a_caption_or_geotag_keeps_the_scale_and_edits(change):
    render_image().save("in/a.jpg", quality=92)
    inspect_files("in", "s", mm_per_px=0.3)
    reject_first_crack()
    exif = build_exif(ImageDescription="North face")
    position = {GPS.GPSLatitudeRef: "N", GPS.GPSLatitude: (50, 0, 0)}
    exif[IFD.GPSInfo] = position | {GPS.GPSLongitudeRef: "E", GPS.GPSLongitude: (8, 0, 0)}
    if change == "recompression":
        Image.open(io.BytesIO(Path("in/a.jpg").read_bytes())).save("in/a.jpg", exif=exif)
    else:
        insert_exif("in/a.jpg", exif)
    with Survey.open("s") as survey:
        assert survey.open_raster(survey.photo_ids()[0]).size_hw == (200, 300)
    name = "b.jpg" if "name" in change else "a.jpg"
    Path("in/a.jpg").rename(f"in/{name}")
    inspect_files("in", "s")
    assert read_values() == {name: 0.3}
    assert read_values(lambda photo: (photo.cracks, photo.gps)) == {name: ((), (50, 8))}


@pytest.mark.parametrize("seed", range(4))
def test_photos_follow_their_content_through_any_renaming(seed):
    """BMP files of one size and modification time differ only in their pixels."""
    for index in range(3):
        render_image(index).save(f"in/{index}.bmp")
        os.utime(f"in/{index}.bmp", (1e9, 1e9))
    Path("rows.csv").write_text("source,element\n0.bmp,E0\n1.bmp,E1\n2.bmp,E2\n")
    inspect_files("in", "s", photo_csv="rows.csv")
    order = random.Random(seed).sample(range(3), 2 + seed % 2) if seed else [1, 2]
    Path("in").rename("old")
    Path("in").mkdir()
    for new_index, old_index in enumerate(order):
        Path(f"old/{old_index}.bmp").rename(f"in/{new_index}.bmp")
    inspect_files("in", "s")
    elements = read_values(lambda photo: photo.element)
    assert [elements[f"{index}.bmp"] for index in range(len(order))] == [f"E{i}" for i in order]
    assert sorted(elements.values()) == ["E0", "E1", "E2"]


@pytest.mark.parametrize(
    "image", [render_image(1), render_image(0, 2), ImageOps.mirror(render_image())]
)
def test_another_photo_at_an_old_path_keeps_both(image):
    render_image().save("in/a.jpg")
    inspect_files("in", "s", mm_per_px=0.3)
    image.save("in/a.jpg")
    inspect_files("in", "s")
    assert read_values() == {"a.jpg": 0.3, "a (2).jpg": None}


def test_a_live_photo_clip_is_decided_by_content():
    wall = render_image(size_hw=(300, 900))
    still = wall.crop((0, 0, 400, 300))
    still.save("in/IMG_1.JPG")
    save_video("in/IMG_1.MOV", [wall.crop((20 + x, 20, 360 + x, 280)) for x in range(10)])
    ImageOps.flip(still).save("in/IMG_2.JPG")
    pan = [ImageOps.flip(wall.crop((x, 0, 400 + x, 300))) for x in range(0, 500, 50)]
    save_video("in/IMG_2.MOV", pan)
    shutil.copy("in/IMG_2.MOV", "in/sub/pan copy.mov")
    jobs = runs.plan_run(["in"], Path("s"), ScaleOptions())
    omitted = {job.input_file.source: job.omission.original.name for job in jobs if job.omission}
    assert omitted == {"IMG_1.MOV": "IMG_1.JPG", "sub/pan copy.mov": "IMG_2.MOV"}


def test_avif_is_read_and_each_unread_file_is_listed():
    render_image().save("in/a.avif", quality=90)
    render_image(1).save("in/b.jpg")
    render_image(2).save("in/no_suffix", "PNG")
    render_image(3).save("in/animated.png", save_all=True, append_images=[render_image(4)])
    for name in ("b.DNG", "lone.CR3", "c.gif"):
        Path("in", name).write_bytes(b"unread")
    assert "Cannot inspect lone.CR3: a camera RAW" in run_cli(exit_code=1)
    run = inspect_files("in", "s")
    failed = dict.fromkeys(["animated.png", "c.gif", "lone.CR3", "no_suffix"], "failed")
    assert get_kinds(run) == failed | {"b.DNG": "skipped"}
    assert {failure.source for failure in run.failures} == set(failed)
    assert read_values(lambda photo: len(photo.cracks))["a.avif"] == 1


@pytest.mark.parametrize(("subfile_type", "dtype"), [(0, np.uint8), (1, np.uint16)])
def test_each_tiff_page_is_inspected_but_not_a_thumbnail(subfile_type, dtype):
    images = [render_image().resize((120, 80)), render_image(), render_image(1, 2)]
    with tifffile.TiffWriter("in/scan.tif") as writer:
        for index, image in enumerate(images):
            pixels = np.asarray(image).astype(dtype) * dtype(np.iinfo(dtype).max // 255)
            writer.write(pixels, subfiletype=subfile_type * (index == 0), metadata=None)
    inspect_files("in", "s", mm_per_px=0.2)
    assert read_values(lambda photo: len(photo.cracks)) == {"scan.tif": 1, "scan.tif/page 3": 2}
    assert Path("s/masks/scan.png").exists()
    assert inspect_files("in", "s").outcomes[0].unchanged
    reject_first_crack()
    inspect_files("in", "s", mm_per_px=0.4)
    assert read_values() == {"scan.tif": 0.4, "scan.tif/page 3": 0.4}
    assert read_values(lambda photo: len(photo.rejected))["scan.tif"] == 1


def test_a_more_specific_scale_stays_until_replacing_it_is_asked_for():
    for seed, name in enumerate(["alone.png", "row.png", "sub/pier.png"]):
        render_image(seed).save(f"in/{name}")
    Path("rows.csv").write_text("source,mm_per_px\nrow.png,0.1\n")
    inspect_files("in", "s", mm_per_px=2, photo_csv="rows.csv")
    inspect_files("in/alone.png", "s", mm_per_px=0.2)
    inspect_files("in/sub", "s", mm_per_px=0.3)
    render_image(3).save("in/new.png")
    assert "--replace-scales" in run_cli("in --mm-per-px 0.5")
    assert read_values() == {"alone.png": 0.2, "new.png": 0.5, "row.png": 0.1, "sub/pier.png": 0.3}
    inspect_files("in", "s", mm_per_px=0.6, replace_scales=True)
    assert set(read_values().values()) == {0.6}


def test_a_laser_scale_stays_when_a_photo_is_added():
    exif = build_exif(FocalLengthIn35mmFilm=24, ExifImageWidth=300, ExifImageHeight=200)
    xmp = b'<x drone-dji:LRFStatus="Normal" drone-dji:LRFTargetDistance="3.0"/>'
    render_image().save("in/laser.jpg", exif=exif, xmp=xmp)
    inspect_files("in", "s")
    render_image(1).save("in/new.jpg")
    inspect_files("in", "s", mm_per_px=0.5)
    sources = read_values(lambda photo: photo.scale.source)
    assert sources == {"laser.jpg": "laser_range", "new.jpg": "given"}


@pytest.mark.parametrize(
    ("tags", "size_wh", "expected"),
    [
        ({"Model": "Other"}, (300, 200), "Other"),
        ({"Model": "Cam", "DigitalZoomRatio": 2.0}, (300, 200), "zoom 2"),
        ({"Model": "Cam"}, (150, 100), "150 x 100"),
        ({}, (150, 100), "no camera metadata"),
    ],
)
def test_one_scale_over_several_cameras_stops_and_names_them(tags, size_wh, expected):
    render_image().save("in/a.jpg", exif=build_exif(Model="Cam"))
    render_image(1).resize(size_wh).save("in/b.jpg", exif=build_exif(**tags))
    with pytest.raises(FissuraError, match=rf"(?s)a\.jpg.*{expected}.*b\.jpg"):
        inspect_files("in", "s", mm_per_px=0.2)
    assert not Path("s").exists()
    Path("rows.csv").write_text("source,mm_per_px\nb.jpg,0.4\n")
    assert runs.plan_run(["in"], Path("s"), ScaleOptions(mm_per_px=0.2), photo_csv=Path("rows.csv"))


def test_a_deleted_photo_with_edits_can_be_removed():
    for seed, name in enumerate("ab"):
        render_image(seed).save(f"in/{name}.png")
    run_cli()
    reject_first_crack()
    Path("in/a.png").unlink()
    assert "--discard-edits" in run_cli("in --forget-missing")
    assert list(read_values()) == ["a.png", "b.png"]
    run_cli("in --forget-missing --discard-edits")
    assert list(read_values()) == ["b.png"]


def test_a_join_of_nothing_is_reported():
    for seed, name in enumerate("ab"):
        render_image(seed).save(f"in/{name}.png")
    assert "--join joined nothing" in run_cli("in --join")


def test_the_store_has_no_absolute_path_and_moves_with_its_photos(tmp_path):
    render_image().save("in/a.png")
    Path("in/empty.jpg").touch()
    inspect_files(tmp_path / "in", tmp_path / "s")
    assert tmp_path.name.encode() not in Path("s/survey.sqlite").read_bytes()
    Path("moved").mkdir()
    for name in ("in", "s"):
        Path(name).rename(f"moved/{name}")
    with Survey.open("moved/s") as survey:
        assert survey.open_raster(survey.photo_ids()[0]).size_hw == (200, 300)


def test_a_survey_that_moves_alone_in_the_home_directory_finds_its_photos(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    render_image().save("in/a.png")
    inspect_files("in", "s")
    Path("archive").mkdir()
    Path("s").rename("archive/s")
    with Survey.open("archive/s") as survey:
        assert survey.open_raster(survey.photo_ids()[0]).size_hw == (200, 300)


@pytest.mark.parametrize("seed", range(20))
def test_a_stored_path_decodes_to_itself_without_the_home_directory(tmp_path, monkeypatch, seed):
    home = tmp_path / "user_name"
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(home))
    rng = random.Random(seed)
    path, survey_directory = (
        rng.choice([home, tmp_path]).joinpath(*rng.choices(["a", "b", "~"], k=rng.randint(1, 3)))
        for _ in range(2)
    )
    stored = paths.encode_path(path / "x.jpg", survey_directory)
    assert "user_name" not in stored
    assert paths.decode_path(stored, survey_directory) == path / "x.jpg"


@pytest.mark.parametrize(
    ("file_system", "options", "expected"),
    [("ext4", "rw", "wal"), ("nfs4", "rw", "delete"), ("NTFS", "rw,remote", "delete")],
)
def test_the_write_ahead_log_is_used_only_on_a_local_disk(
    tmp_path, monkeypatch, file_system, options, expected
):
    partitions = [
        SimpleNamespace(mountpoint=tmp_path.anchor, fstype="ext4", opts="rw"),
        SimpleNamespace(mountpoint=str(tmp_path), fstype=file_system, opts=options),
    ]
    monkeypatch.setattr(paths.psutil, "disk_partitions", lambda **_: partitions)
    with Survey.create("s") as survey:
        survey.update_details(project="Pier")
        assert survey.db.fetch_value("PRAGMA journal_mode") == expected


def test_only_a_full_disk_is_called_full():
    with Survey.create("s") as survey, pytest.raises(FissuraError, match="disk is full"):
        survey.db.execute("PRAGMA max_page_count = 1")
        survey.update_details(notes="x" * 100_000)
    error = sqlite3.OperationalError("disk I/O error")
    error.sqlite_errorname = "SQLITE_IOERR_LOCK"
    with (
        pytest.raises(FissuraError, match="still connected"),
        database._translate_errors(Path("s")),
    ):
        raise error


def test_a_read_only_survey_of_format_1_opens_unchanged(monkeypatch):
    Path("s").mkdir()
    with closing(sqlite3.connect("s/survey.sqlite")) as connection:
        connection.executescript(
            (TESTS_DIRECTORY / "released/schemas/format_1.sql").read_text("utf-8")
        )
    content = Path("s/survey.sqlite").read_bytes()

    def connect_read_only(file, connect=sqlite3.connect, **options):
        return connect(file and f"file:{file.as_posix()}?mode=ro", uri=True, **options)

    monkeypatch.setattr(sqlite3, "connect", connect_read_only)
    assert len(read_values()) == 2
    assert Path("s/survey.sqlite").read_bytes() == content


@pytest.mark.parametrize("option", ["--mm-per-px 0,2", "--two-points 1 2 3 4 5mm"])
def test_a_mistyped_number_gets_advice(option):
    assert "decimal point, such as 0.2" in run_cli(f"in {option}", exit_code=2)


@pytest.mark.parametrize("arguments", ["--verbose inspect absent", "inspect absent --verbose"])
def test_verbose_shows_the_traceback(arguments, monkeypatch, caplog):
    from fissura.cli.main import main

    caplog.set_level(logging.NOTSET, "fissura")
    monkeypatch.setattr("sys.argv", ["fissura", *arguments.split(), "-o", "s"])
    with pytest.raises(SystemExit):
        main()
    assert "Traceback" in caplog.text


def test_a_stream_takes_its_password_from_the_environment(monkeypatch):
    monkeypatch.setenv("FISSURA_STREAM_PASSWORD", "p@ss/1")
    job = create_stream_job("rtsps://admin@127.0.0.1/live", ScaleOptions())
    assert job.address == "rtsps://admin:p%40ss%2F1@127.0.0.1/live"
    assert "ss%2F" not in repr(job)
    assert (
        create_stream_job("rtsp://127.0.0.1/live", ScaleOptions()).address
        == "rtsp://127.0.0.1/live"
    )


@pytest.mark.parametrize("name", ["a.heic", "a.avif"])
def test_an_hdr_photo_is_converted_to_srgb(name):
    """A step between two grey levels keeps its ratio in linear light."""
    linear = np.repeat([0.05, 0.4], 32)[None, :, None] * np.ones((64, 1, 3))
    power = (linear * 203 / 10_000) ** 0.1593017578125
    signal = ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    heif = pillow_heif.from_bytes("RGB;16", (64, 64), (signal * 65535).astype("<u2").tobytes())
    heif.save("a.heic", quality=95, transfer_characteristics=16, color_primaries=9)
    Image.fromarray(np.rint(signal * 255).astype(np.uint8)).save("a.avif", quality=100)
    head, tag, tail = Path("a.avif").read_bytes().partition(b"colrnclx")
    Path("a.avif").write_bytes(head + tag + bytes([0, 9, 0, 16]) + tail[4:])
    dark, light = ((read_photo(name)[32, [8, 56], 1] / 255 + 0.055) / 1.055) ** 2.4
    assert light / dark == pytest.approx(8, rel=0.1)


def test_a_linear_profile_is_converted_and_an_srgb_one_changes_nothing():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    # The parametric curve becomes one of type 0 with a gamma of 1.
    start = srgb.index(b"para") + 8
    linear = srgb[:start] + bytes([0, 0, 0, 0, 0, 1, 0, 0]) + srgb[start + 8 :]
    for profile, expected in [(srgb, 55), (linear, 128)]:
        Image.new("RGB", (8, 8), (55, 55, 55)).save("a.png", icc_profile=profile)
        assert read_photo("a.png")[0, 0, 1] == pytest.approx(expected, abs=1)
