"""Strict JPEG decoding. Common decoders silently fill missing data with gray."""

import re

import numpy as np
import simplejpeg

from fissura.media.formats import make_damaged_file_error

_DATA_LOST = re.compile("premature end|bad (huffman|arithmetic) code|instead of RST", re.I)
_EXTRANEOUS_DATA = re.compile(r"(\d+) extraneous bytes before marker 0xd[0-79]")
#: Some cameras leave a few bytes after the last block; more means lost synchronization.
_MAX_PADDING_BYTES = 8
_SEGMENT = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])(..)", re.DOTALL)
_BASELINE, _SCAN, _END = (b"\xc0", b"\xc1"), b"\xda", b"\xff\xd9"


def decode_jpeg(data: bytes) -> np.ndarray | None:
    """Decode to (H, W, 3) uint8 RGB, unrotated; None if a more lenient decoder is needed.

    Raises:
        PhotoError: If image data is missing or corrupt.
    """
    try:
        return simplejpeg.decode_jpeg(data, strict=True)
    except ValueError:
        # The decoder stops at its first complaint, so a harmless one could hide real damage.
        data = _normalize_header(data)
    try:
        return simplejpeg.decode_jpeg(data, strict=True)
    except ValueError as error:
        extraneous = _EXTRANEOUS_DATA.search(str(error))
        if _DATA_LOST.search(str(error)) or (
            extraneous and not _is_padding(data, int(extraneous[1]))
        ):
            raise make_damaged_file_error(error) from error
        return None


def compute_block_histogram(data: bytes) -> bytes | None:
    """Return the histogram of a JPEG's 8 x 8 block means; None if it cannot be decoded.

    Files with equal pixels have equal histograms, at any orientation. It needs no inverse DCT.
    """
    try:
        means = simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1, min_factor=8)
    except ValueError:
        return None
    return np.bincount(means.ravel()).tobytes()


def _is_padding(data: bytes, count: int) -> bool:
    return count <= _MAX_PADDING_BYTES or bytes(count) + _END in data


def _normalize_header(data: bytes) -> bytes:
    """Remove stray bytes between segments, and restore the scan fields that some phones zero."""
    parts, position, is_baseline = [data[:2]], 2, False
    while segment := _SEGMENT.search(data, position):
        position = segment.start() + 2 + int.from_bytes(segment[2])
        part = data[segment.start() : position]
        is_baseline |= segment[1] in _BASELINE
        if segment[1] == _SCAN:
            parts += [part[:-3] + bytes([0, 63, 0]) if is_baseline else part, data[position:]]
            break
        parts.append(part)
    return b"".join(parts)
