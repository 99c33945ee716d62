"""Read a video file or a live stream."""

import ssl
import threading
from collections import deque
from collections.abc import Generator, Iterator
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from time import monotonic
from types import TracebackType
from typing import IO

import av

from fissura.errors import FissuraError
from fissura.media.video.color_mode import find_transfer_override
from fissura.media.video.decoding import DAMAGED, decode_packets
from fissura.media.video.frames import VideoFrame

#: Playlists and scripts are not among these, so a file never opens another, here or elsewhere.
_CONTAINERS = "mov,matroska,avi,h264,hevc,mpegts,mpeg,mpegvideo,m4v,flv,asf,mxf,ogg"
_FILE_OPTIONS = {"protocol_whitelist": "file", "format_whitelist": _CONTAINERS}
_LIVE_OPTIONS = {
    "protocol_whitelist": "tcp,udp,rtp,tls,srtp,crypto",
    "format_whitelist": "rtsp,rtp,mpegts,h264,hevc,mjpeg,jpeg_pipe",
    "rtsp_flags": "prefer_tcp",
    "analyzeduration": "500000",
    "buffer_size": "4000000",
    "overrun_nonfatal": "1",
}
#: Seconds to wait for a stream to start, and of silence after which it has ended.
LIVE_TIMEOUTS_S = (15.0, 10.0)
#: Frames that wait to be inspected. With more, a file waits and a stream loses its oldest.
_MAX_FILE_QUEUE, _MAX_LIVE_QUEUE = 8, 30
_MAX_SIDE_PX = 8192

NO_FRAMES = "no frames arrived"
DROPPED = "dropped to keep up with the stream"
CUT_SHORT = "the file is cut short"


class VideoReader:
    """An open file, or with a string, an rtsp://, rtsps:// or udp:// address.

    Raises:
        FissuraError: If it cannot be opened. No message holds the address, or its password.
    """

    def __init__(self, video: Path | str | IO[bytes]) -> None:
        self.is_live = isinstance(video, str) and "://" in video
        self._container = _open_stream(str(video)) if self.is_live else _open_file(video)
        stream = self._container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or not (codec := stream.codec_context):
            self._container.close()
            raise FissuraError("it holds no video that can be decoded")
        if max(codec.width, codec.height) > _MAX_SIDE_PX:
            self._container.close()
            raise FissuraError(f"its frames are over {_MAX_SIDE_PX} px on a side")
        self._stream = stream
        path = Path(video) if isinstance(video, Path | str) and not self.is_live else None
        self._transfer = find_transfer_override(stream, path)
        self._is_raw_stream = self._container.format.name in ("h264", "hevc")
        # AVI records decoding timestamps, not presentation timestamps.
        self._is_avi = self._container.format.name == "avi" and codec.has_b_frames
        self._decode_times_s: deque[float] = deque()
        self._packet_count = 0
        rate = (
            codec.framerate if self._is_raw_stream else stream.guessed_rate or stream.average_rate
        )
        self.period_s = float(1 / rate) if rate and rate <= 250 else 1 / 30
        #: None where the video does not say.
        self.duration_s: float | None = None
        if stream.duration and stream.time_base:
            self.duration_s = float(stream.duration * stream.time_base)
        elif self._container.duration and not self.is_live:
            self.duration_s = self._container.duration / av.time_base
        self._closing = threading.Event()
        self._reader: threading.Thread | None = None

    def __enter__(self) -> "VideoReader":
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        self._closing.set()
        if self._reader is None:
            self._container.close()
        else:
            # A silent stream holds its reader until it times out; the reader then closes it.
            self._reader.join(0.5 if self.is_live else None)

    def stop_reading(self) -> None:
        """End the iteration of `frames`. It may be called from any thread."""
        self._closing.set()

    def iter_frames(self, stop: threading.Event | None = None) -> Iterator[VideoFrame]:
        """Yield every frame once, decoded ahead in another thread, until the end or `stop`."""
        queue: deque[VideoFrame | BaseException | None] = deque()
        changed = threading.Condition()

        def enqueue_item(item: VideoFrame | BaseException | None) -> None:
            with changed:
                while (
                    not self.is_live
                    and len(queue) >= _MAX_FILE_QUEUE
                    and not self._closing.is_set()
                ):
                    changed.wait(0.05)
                if len(queue) >= _MAX_LIVE_QUEUE and isinstance(oldest := queue[0], VideoFrame):
                    del queue[1]
                    queue[0] = replace(oldest, decoded=None, damage=oldest.damage or DROPPED)
                queue.append(item)
                changed.notify()

        def read_frames() -> None:
            try:
                with self._container:
                    for frame in self._decode_frames():
                        enqueue_item(frame)
                enqueue_item(None)
            except BaseException as error:
                enqueue_item(error)

        self._reader = threading.Thread(target=read_frames, daemon=True)
        self._reader.start()
        while not (self._closing.is_set() or (stop and stop.is_set())):
            with changed:
                if not changed.wait_for(lambda: queue, 0.1):
                    continue
                item = queue.popleft()
                changed.notify()
            if item is None:
                return
            if isinstance(item, BaseException):
                raise item
            yield item

    def _decode_frames(self) -> Generator[VideoFrame, None, None]:
        codec = self._stream.codec_context
        # Threads by slices turn off the decoder's notice of damage, and threads by frames now and
        # then hand a damaged frame over before it is marked.
        codec.thread_count = 1
        aspect = self._stream.sample_aspect_ratio or Fraction(1)
        aspect = (
            Fraction(aspect.numerator, aspect.denominator) if 0.4 < aspect < 2.5 else Fraction(1)
        )
        last_s, start_s = None, monotonic()
        for frame in decode_packets(codec, self._iter_packets(), self.period_s, aspect):
            if self._closing.is_set():
                return
            if self._transfer is not None:
                frame = replace(frame, transfer=self._transfer)
            if self._decode_times_s:
                frame = replace(frame, time_s=self._decode_times_s.popleft())
            elif self.is_live and self._is_raw_stream:
                # It has no clock of its own, and its first frames come in a burst.
                earliest_s = 0 if last_s is None else last_s + self.period_s / 4
                frame = replace(frame, time_s=max(monotonic() - start_s, earliest_s))
            if last_s is None and frame.time_s > 0.5:
                yield VideoFrame(
                    0, None, "before the first whole frame" if self.is_live else DAMAGED
                )
            elif self.is_live and last_s is not None and frame.time_s > last_s + 1.5:
                yield VideoFrame(last_s + self.period_s, None, NO_FRAMES)
            last_s = frame.time_s
            yield frame
        if last_s is not None and self._is_cut_short(last_s):
            yield VideoFrame(last_s + self.period_s, None, CUT_SHORT)
            yield VideoFrame((self.duration_s or 0) - self.period_s, None, CUT_SHORT)

    def _is_cut_short(self, last_s: float) -> bool:
        """Return whether the video ends early. A container's duration may be that of its audio."""
        if 0 < self._stream.frames <= self._packet_count:
            return False
        is_video_duration = self._stream.duration or len(self._container.streams) == 1
        return bool(
            is_video_duration and last_s < (self.duration_s or 0) - max(1, 3 * self.period_s)
        )

    def _iter_packets(self) -> Iterator[tuple[float | None, av.Packet]]:
        try:
            for packet in self._container.demux(self._stream):
                if self._closing.is_set():
                    return
                if not packet.size:
                    continue
                if self._is_avi and packet.dts is not None:
                    self._decode_times_s.append(float(packet.dts * packet.time_base))
                self._packet_count += 1
                if not self._is_raw_stream and packet.pts is not None and packet.time_base:
                    yield float(packet.pts * packet.time_base), packet
                else:
                    yield None, packet
        except (av.FFmpegError, OSError):
            return  # A stream has gone silent, or a file breaks off. What came before it counts.


def _open_file(file: Path | str | IO[bytes]) -> av.container.InputContainer:
    if isinstance(file, Path | str):
        file = Path(file).absolute()
    else:
        file.seek(0)
    try:
        return av.open(file, "r", options=_FILE_OPTIONS)
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise FissuraError(f"it cannot be read ({error.strerror})") from error
    except (av.FFmpegError, OSError) as error:
        raise FissuraError(
            "it is not a video, or its recording was never finished; "
            "MP4, MOV, MKV, AVI, MPEG-TS and raw H.264 can be read"
        ) from error


def _open_stream(address: str) -> av.container.InputContainer:
    scheme, rest = address.split("://", 1)
    if scheme.lower() not in ("rtsp", "rtsps", "udp"):
        raise FissuraError(f"the scheme is {scheme}://; expected rtsp://, rtsps:// or udp://")
    options, remedy = _LIVE_OPTIONS, "check its address and password"
    if scheme.lower() == "rtsps":
        options = options | {"tls_verify": "1"}
        remedy += ", and if its certificate is self-signed, set SSL_CERT_FILE to that PEM file"
        if ca_file := ssl.get_default_verify_paths().cafile:
            options["ca_file"] = ca_file
    try:
        return av.open(f"{scheme.lower()}://{rest}", options=options, timeout=LIVE_TIMEOUTS_S)
    except (av.FFmpegError, OSError) as error:
        is_silent = isinstance(error, av.ExitError | TimeoutError)
        cause = f"nothing arrived in {LIVE_TIMEOUTS_S[0]:g} s" if is_silent else error.strerror
    # Raised out here, so that the error that holds the address is not chained to it.
    raise FissuraError(f"the stream could not be opened ({cause}); {remedy}")
