"""RTSP transports, and what a live stream has stored before it ends."""

import shutil
import ssl
import subprocess
from base64 import b64encode
from contextlib import suppress
from itertools import count, islice

import pytest
from helpers.process import CliProcess
from helpers.review import wait_until
from helpers.video import (
    FRAME_RATE,
    LEFT,
    inspect_video_source,
    read_packets,
    render_pan,
    serve_rtsp_stream,
    write_video,
)

import fissura
from fissura.batch import video
from fissura.batch.video_maps import VideoMaps
from fissura.media.video.frames import VideoFrame
from fissura.media.video.reading import VideoReader
from fissura.stitching.mosaic import StitchedMosaic
from fissura.survey.mapping import Mapper
from fissura.survey.store import Withdrawal

CREDENTIALS = b64encode(b"a:b").decode()
TOP_CRACK, BOTTOM_CRACK = (LEFT, (500, 200)), ((560, 700), (700, 700))


def encode_packets(directory, frames):
    return read_packets(write_video(directory / "wall.h264", frames, g="12", bf="0"))


@pytest.fixture(scope="module")
def packets(tmp_path_factory):
    """Two sections, the second of which lasts for ten minutes."""
    directory = tmp_path_factory.mktemp("stream")
    first = encode_packets(directory, render_pan(*TOP_CRACK))
    second = encode_packets(directory, render_pan(*BOTTOM_CRACK, BOTTOM_CRACK[0]))
    return first + second * (600 * FRAME_RATE // len(second))


def count_frames(address):
    with VideoReader(address) as opened:
        return sum(not frame.damage for frame in islice(opened.iter_frames(), 10))


def test_rtsp_works_where_udp_is_blocked(packets):
    with serve_rtsp_stream(packets[:30], CREDENTIALS, 1 / FRAME_RATE, over="") as port:
        assert count_frames(f"rtsp://a:b@127.0.0.1:{port}/") == 10


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_rtsps_is_read_from_a_trusted_server_only(packets, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-subj",
        "/CN=localhost",
        "-days",
        "2",
    ]
    command += ["-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1"]
    subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with serve_rtsp_stream(packets[:30], CREDENTIALS, 1 / FRAME_RATE, tls_context=context) as port:
        address = f"rtsps://a:b@127.0.0.1:{port}/"
        with pytest.raises(fissura.FissuraError, match="SSL_CERT_FILE"):
            VideoReader(address)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert count_frames(address) == 10


def read_crack_counts(survey_directory):
    with suppress(fissura.FissuraError), fissura.Survey.open(survey_directory) as survey:
        return [
            len(survey.read_photo(photo_id).inspection.cracks) for photo_id in survey.photo_ids()
        ]
    return []


def test_a_killed_stream_keeps_its_sections(packets, tmp_path):
    with serve_rtsp_stream(packets, CREDENTIALS, 2 / FRAME_RATE) as port:
        address = f"rtsp://a:b@127.0.0.1:{port}/"
        with CliProcess("inspect", address, "--out", tmp_path) as process:
            wait_until(lambda: len(read_crack_counts(tmp_path)) == 2)
            assert process.is_running()
    assert read_crack_counts(tmp_path) == [1, 1]
    with fissura.Survey.open(tmp_path) as survey:
        assert len(survey.list_uninspected()) == 1


def test_final_maps_replace_provisional_ones(inspector, packets, monkeypatch):
    monkeypatch.setattr(video, "_MIN_CHECKPOINT_INTERVAL_S", 0.1)
    with serve_rtsp_stream(packets[:45], CREDENTIALS, 2 / FRAME_RATE) as port:
        maps, _ = inspect_video_source(inspector, f"rtsp://a:b@127.0.0.1:{port}/")
    assert [result.source for result in maps] == ["v/section 001", "v/section 002"]
    assert not any(video.PROVISIONAL in result.remarks for result in maps)


def test_a_section_that_is_merged_later_is_withdrawn(inspector):
    maps = VideoMaps(inspector, "v", fissura.ScaleOptions(), "", "")
    with Mapper() as mapper:
        stream, times_s = mapper.stream(), count(0, 1 / FRAME_RATE)

        def inspect_after_adding(frames):
            for rgb in frames:
                stream.add(VideoFrame.from_rgb(next(times_s), rgb))
            stream.close()
            sections = mapper.take_snapshot().finish()
            for section in sections:
                yield from maps.inspect_section(section, StitchedMosaic.from_views(section.views))
            yield from maps.withdraw_merged_sections(sections)

        right = (900, 200), (960, 200)
        first, second = inspect_after_adding(render_pan(LEFT, (320, 200)) + render_pan(*right))
        merged, withdrawal = inspect_after_adding(render_pan(right[1], LEFT))
    assert merged.inspection.source == first.inspection.source
    assert withdrawal == Withdrawal(second.inspection.source)
