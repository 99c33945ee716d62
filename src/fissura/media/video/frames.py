"""One frame of a video, converted only as far as it is needed."""

from dataclasses import dataclass
from fractions import Fraction

import av
import cv2
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import VideoReformatter

from fissura.media.transfer import UNSPECIFIED_TRANSFERS, convert_to_srgb, needs_conversion

#: Formats whose first plane is eight-bit brightness.
_PLANAR = {"nv12", "gray"} | {f"yuv{j}{n}p" for j in ("", "j") for n in (420, 422, 444)}


@dataclass(frozen=True, eq=False)
class VideoFrame:
    #: From the start of the video.
    time_s: float
    #: None where nothing could be decoded.
    decoded: av.VideoFrame | None
    #: Why the frame must not be inspected, as a phrase; empty for a good frame.
    damage: str = ""
    #: The shape of a stored pixel, width over height.
    pixel_aspect: Fraction = Fraction(1)
    #: An H.273 transfer code that overrides the tag in `decoded`.
    transfer: int | None = None

    @classmethod
    def from_rgb(cls, time_s: float, rgb: np.ndarray) -> "VideoFrame":
        return cls(time_s, av.VideoFrame.from_ndarray(np.ascontiguousarray(rgb), format="rgb24"))

    def to_luma(self) -> np.ndarray:
        """Return upright (H, W) uint8 brightness. Black may be 0 or 16."""
        assert self.decoded is not None
        if self.decoded.format.name not in _PLANAR or needs_conversion(self._get_transfer()):
            return self._convert_pixels("gray", "gray16le")
        plane = self.decoded.planes[0]
        rows = np.frombuffer(memoryview(plane), np.uint8).reshape(-1, plane.line_size)
        return self._orient_pixels(rows[: plane.height, : plane.width])

    def to_rgb(self) -> np.ndarray:
        """Return (H, W, 3) uint8 sRGB, upright and with square pixels."""
        return self._convert_pixels("rgb24", "rgb48le")

    def has_unknown_transfer(self) -> bool:
        """Return whether the pixels may be log-encoded with a curve that nothing identifies."""
        if self.decoded is None:
            return False
        if self.transfer is not None:
            return self.transfer in UNSPECIFIED_TRANSFERS
        is_high_depth = self.decoded.format.components[0].bits > 8
        return is_high_depth and self.decoded.color_trc in UNSPECIFIED_TRANSFERS

    def _get_transfer(self) -> int:
        assert self.decoded is not None
        return self.decoded.color_trc if self.transfer is None else self.transfer

    def _convert_pixels(self, format_8_bit: str, format_16_bit: str) -> np.ndarray:
        assert self.decoded is not None
        transfer = self._get_transfer()
        pixel_format = format_16_bit if needs_conversion(transfer) else format_8_bit
        # A frame would keep its own converter, and that converter's threads, as long as it lives.
        converted = VideoReformatter().reformat(self.decoded, format=pixel_format, threads=1)
        pixels = converted.to_ndarray()
        if needs_conversion(transfer):
            pixels = convert_to_srgb(pixels, transfer, self.decoded.color_primaries)
        return np.ascontiguousarray(self._orient_pixels(pixels))

    def _orient_pixels(self, pixels: np.ndarray) -> np.ndarray:
        assert self.decoded is not None
        size = round(pixels.shape[1] * self.pixel_aspect), len(pixels)
        # The two fields were taken at different times, and would show a moving crack twice.
        pixels = pixels[::2] if self.decoded.interlaced_frame else pixels
        if pixels.shape[1::-1] != size:
            pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_CUBIC)
        # `decoded.side_data` would form a reference cycle, which delays freeing the frame.
        matrix = SideDataContainer(self.decoded).get("DISPLAYMATRIX")  # type: ignore[call-arg]
        return pixels if matrix is None else _apply_display_matrix(pixels, bytes(matrix))


def _apply_display_matrix(pixels: np.ndarray, matrix: bytes) -> np.ndarray:
    """Apply the nearest of the eight orientations to `matrix`, nine int32 as in ISO 14496-12."""
    (x_from_x, y_from_x), (x_from_y, y_from_y) = np.frombuffer(matrix, "i4").reshape(3, 3)[:2, :2]
    x_sign, y_sign = x_from_x, y_from_y
    if abs(y_from_x) > abs(x_from_x):
        pixels, x_sign, y_sign = cv2.transpose(pixels), x_from_y, y_from_x
    if x_sign < 0:
        pixels = cv2.flip(pixels, 1)
    return cv2.flip(pixels, 0) if y_sign < 0 else pixels
