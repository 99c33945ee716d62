"""Convert a figure to pixels: its image alone for the PDF, and with its overlays for the DOCX."""

from functools import lru_cache
from io import BytesIO

import cv2
import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from fissura.geometry.polyline import resample_polyline
from fissura.report.content import Figure
from fissura.survey.previews import Preview, encode_jpeg

#: About 200 dots per inch.
PIXELS_PER_POINT = 2.8
LABEL_SIZE_PT, SCALE_BAR_SIZE_PT, DASH_PT = 5.5, 5.5, 2.5
_JPEG_QUALITY, _HIGH_QUALITY = 80, 92
#: OpenCV draws with this many fractional bits.
_SHIFT_BITS = 4


def encode_figure_image(figure: Figure, preview: Preview, width_pt: float) -> bytes:
    """Return a JPEG of the figure's window of `preview`, for printing `width_pt` wide."""
    max_width_px = width_pt * PIXELS_PER_POINT
    with Image.open(BytesIO(preview.jpeg)) as image:
        if figure.box_xywh == preview.box_xywh and image.width <= 1.3 * max_width_px:
            return preview.jpeg
    if figure.box_xywh[2] < max_width_px:
        # The viewer enlarges it, along with any compression artifacts.
        return encode_jpeg(_resample_window(figure, preview, figure.box_xywh[2]), _HIGH_QUALITY)
    return encode_jpeg(_resample_window(figure, preview, max_width_px), _JPEG_QUALITY)


def render_figure(figure: Figure, width_pt: float) -> bytes:
    """Return a JPEG of `figure` with its overlays, for printing `width_pt` wide."""
    width_px = width_pt * PIXELS_PER_POINT
    if figure.preview:
        canvas = _resample_window(figure, figure.preview, width_px)
    else:
        size_hw = _compute_size_wh(figure, width_px)[::-1]
        canvas = np.full((*size_hw, 3), ImageColor.getrgb(figure.background), np.uint8)
    zoom, origin_xy = canvas.shape[1] / figure.box_xywh[2], np.array(figure.box_xywh[:2]) - 0.5
    for stroke in figure.strokes:
        lines = [(stroke.points_xy - origin_xy) * zoom - 0.5]
        if stroke.is_dashed:
            points = resample_polyline(lines[0], DASH_PT * PIXELS_PER_POINT)
            lines = [points[index : index + 2] for index in range(0, len(points) - 1, 2)]
        fixed_point = [np.rint(line * 2**_SHIFT_BITS).astype(np.int32) for line in lines]
        thickness = max(2, int(stroke.width_pt * PIXELS_PER_POINT))
        color = ImageColor.getrgb(stroke.color)
        cv2.polylines(canvas, fixed_point, False, color, thickness, cv2.LINE_AA, _SHIFT_BITS)
    image = Image.fromarray(canvas)
    draw, font = ImageDraw.Draw(image), _load_font(round((LABEL_SIZE_PT + 1) * PIXELS_PER_POINT))
    for label in figure.labels:
        center_xy = tuple((label.center_xy - origin_xy) * zoom)
        draw.text(center_xy, label.text, label.color, font, "mm", stroke_width=2, stroke_fill=0)
    if figure.scale_bar:
        (length_px, text), bottom = figure.scale_bar, image.height - 5
        right = 12 + max(length_px * zoom, font.getlength(text))
        draw.rectangle((4, bottom - 27, right, bottom), "white")
        draw.rectangle((8, bottom - 6, 8 + max(length_px * zoom - 1, 0), bottom - 3), "black")
        draw.text((8, bottom - 10), text, "black", font, "ls")
    return encode_jpeg(np.asarray(image), _HIGH_QUALITY)


_load_font = lru_cache(maxsize=1)(ImageFont.load_default)


def _compute_size_wh(figure: Figure, width_px: float) -> tuple[int, int]:
    return max(round(width_px), 1), max(round(width_px / figure.aspect), 1)


def _resample_window(figure: Figure, preview: Preview, width_px: float) -> np.ndarray:
    """Return the figure's window of `preview`, (H, W, 3) uint8 RGB with W about `width_px`."""
    size_wh = _compute_size_wh(figure, width_px)
    x, y, width, height = figure.box_xywh
    left, top, preview_width, preview_height = preview.box_xywh
    zoom = size_wh[0] / width
    with Image.open(BytesIO(preview.jpeg)) as image:
        # Decodes at a half or a quarter of the size, where that is nearly enough.
        draft_width = max(int(0.75 * zoom * preview_width), 1)
        draft_height = max(int(0.75 * zoom * preview_height), 1)
        image.draft("RGB", (draft_width, draft_height))
        pixels = np.asarray(image)
    scale_x, scale_y = pixels.shape[1] / preview_width, pixels.shape[0] / preview_height
    step_x, step_y = scale_x * width / size_wh[0], scale_y * height / size_wh[1]
    to_source = np.array(
        [
            [step_x, 0, (x - left) * scale_x + (step_x - 1) / 2],
            [0, step_y, (y - top) * scale_y + (step_y - 1) / 2],
        ]
    )
    interpolation = cv2.INTER_CUBIC if step_x < 0.6 else cv2.INTER_LINEAR
    flags = interpolation | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(pixels, to_source, size_wh, flags=flags, borderMode=cv2.BORDER_REPLICATE)
