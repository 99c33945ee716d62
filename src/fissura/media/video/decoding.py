"""Decode packets to frames, marking those that are damaged or predicted from damaged ones."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction

import av
from av.video.frame import PictureType

from fissura.media.video.frames import VideoFrame
from fissura.media.video.h264 import FrameLossDetector

DAMAGED = "damaged by lost or corrupt data"
#: No decoder delays a frame by more packets than this.
_MAX_DECODER_DELAY = 64


@dataclass(eq=False)
class _Packet:
    """What is known about one packet. They are numbered in the order of decoding."""

    index: int
    time_s: float | None
    is_entry_point: bool
    is_bad: bool
    is_key: bool = False
    is_decoded: bool = False


def decode_packets(
    codec: av.VideoCodecContext,
    packets: Iterable[tuple[float | None, av.Packet]],
    period_s: float,
    pixel_aspect: Fraction = Fraction(1),
) -> Iterator[VideoFrame]:
    """Yield frames in presentation order, timed from the first packet.

    A packet's time is None if the video has no timestamps; frames are then `period_s` apart.
    """
    log, clock = _PacketLog(), _MonotonicTimestamps(period_s)
    loss_detector = FrameLossDetector(codec.extradata) if codec.name == "h264" else None
    # B-frames wait for their later reference frame, which may turn out to be damaged.
    waiting: list[tuple[av.VideoFrame, _Packet]] = []

    def flush_frames() -> Iterator[VideoFrame]:
        for frame, packet in waiting:
            damage = DAMAGED if log.is_damaged(packet) else ""
            yield VideoFrame(clock.compute_timestamp(packet.time_s), frame, damage, pixel_aspect)
        waiting.clear()

    def decode_packet(packet: av.Packet | None) -> Iterator[VideoFrame]:
        try:
            frames = codec.decode(packet)
        except av.FFmpegError:
            log.mark_decode_error()
            return
        for frame in frames:
            waiting.append((frame, log.mark_decoded(frame)))
            if frame.pict_type != PictureType.B or len(waiting) > 16:
                yield from flush_frames()

    time_s = None
    for time_s, packet in packets:
        lost = loss_detector is not None and loss_detector.is_after_loss(bytes(packet))
        if not packet.is_discard:
            clock.update_origin(time_s)
        # The decoder returns `pts` with the frame, whatever the order.
        packet.pts = log.add_packet(time_s, packet.is_keyframe, lost or packet.is_corrupt)
        yield from decode_packet(packet)
    yield from decode_packet(None)
    yield from flush_frames()
    if log.has_undecoded_tail():
        yield VideoFrame(clock.compute_timestamp(time_s), None, DAMAGED)


def decode_h264(datagrams: Iterable[tuple[float, bytes]]) -> Iterator[VideoFrame]:
    """Decode raw H.264 from (arrival time, bytes) chunks of any size.

    Each frame has the arrival time of its first chunk.
    """
    codec = av.CodecContext.create("h264", "r")
    codec.thread_count = 1
    first_s: list[float] = []

    def iter_packets() -> Iterator[tuple[float, av.Packet]]:
        start_s = None
        for arrival_s, data in datagrams:
            if start_s is None:
                first_s.append(start_s := arrival_s)
            for packet in codec.parse(data) if data else ():
                yield start_s, packet
                start_s = arrival_s
        if start_s is not None:
            yield from ((start_s, packet) for packet in codec.parse())

    for frame in decode_packets(codec, iter_packets(), period_s=1e-3):
        yield VideoFrame(first_s[0] + frame.time_s, frame.decoded, frame.damage)


class _PacketLog:
    """The latest packets, and whether those before them left the decoder's memory damaged."""

    def __init__(self) -> None:
        self._recent: deque[_Packet] = deque()
        self._damage = 0
        self._count = 0

    def add_packet(self, time_s: float | None, is_entry_point: bool, is_bad: bool) -> int:
        self._recent.append(_Packet(self._count, time_s, is_entry_point, is_bad))
        self._count += 1
        if len(self._recent) > _MAX_DECODER_DELAY:
            self._damage = self._update_damage(self._damage, self._recent.popleft())
        return self._count - 1

    def mark_decode_error(self) -> None:
        """An error can come late, so any packet still unshown may be at fault."""
        for packet in reversed(self._recent):
            if packet.is_decoded and packet.is_key:
                break
            packet.is_bad |= not packet.is_decoded

    def mark_decoded(self, frame: av.VideoFrame) -> _Packet:
        index = (frame.pts or 0) - self._recent[0].index
        packet = self._recent[index if 0 <= index < len(self._recent) else -1]
        packet.is_decoded, packet.is_key = True, bool(frame.key_frame)
        packet.is_bad |= bool(frame.is_corrupt or frame.decode_error_flags)
        return packet

    def is_damaged(self, decoded: _Packet) -> bool:
        damage = self._damage
        for packet in self._recent:
            if packet.index <= decoded.index:
                damage = self._update_damage(damage, packet)
        return damage > 0

    def has_undecoded_tail(self) -> bool:
        return bool(self._recent) and self._recent[-1].is_bad and not self._recent[-1].is_decoded

    @staticmethod
    def _update_damage(damage: int, packet: _Packet) -> int:
        """Return the damage level after `packet`: a keyframe or intra-refresh cycle clears it."""
        if packet.is_bad:
            return 2
        return 0 if packet.is_key else max(damage - packet.is_entry_point, 0)


class _MonotonicTimestamps:
    """Times that start at zero and only go forward, whatever a video's own do."""

    def __init__(self, period_s: float) -> None:
        self._period_s = period_s
        self._origin_s: float | None = None
        self._now_s, self._untimed_s = -period_s, 0.0

    def update_origin(self, time_s: float | None) -> None:
        """Register a packet timestamp. RTSP gives the first packet none."""
        if self._origin_s is None:
            self._origin_s = None if time_s is None else time_s - self._untimed_s
            self._untimed_s += self._period_s

    def compute_timestamp(self, time_s: float | None) -> float:
        if time_s is None or self._origin_s is None:
            self._now_s += self._period_s
            return self._now_s
        # Recordings that were put end to end start their clocks again.
        if not -1 < time_s - self._origin_s - self._now_s < 3600:
            self._origin_s = time_s - self._now_s - self._period_s
        self._now_s = max(time_s - self._origin_s, self._now_s + 1e-4, 0)
        return self._now_s
