// Cracks, notes and the scale bar over the image, and hit testing against them.

import { getEvidence } from "./evidence.js";
import { formatRegionName, listRegions } from "./regions.js";
import { getSelectedCrack, state, subscribe } from "./state.js";
import { computeScaleBar } from "./units.js";
import {
  drawInImageCoordinates,
  getVisibleBox,
  getZoom,
  layers,
  requestRedraw,
  toScreen,
} from "./viewer.js";

/** @typedef {CanvasRenderingContext2D} Context */

const FONT = "600 12px system-ui, sans-serif";
const DARK = "#10141a";
const NOTE_COLOR = "#d9b3ff";
export const EDGE_COLOR = "#00e5ff";
const DEFECT_COLOR = "#ffa94d";
const IGNORED_COLOR = "#c4ccd8";
/** Edges are drawn in place of a ring once they are this many CSS pixels apart. */
const MIN_EDGE_SPACING_PX = 6;
const LABEL_COLORS = {
  "": "#fff",
  accepted: "#5fe39a",
  edited: "#5fe39a",
  added: "#5fe39a",
  rejected: "#9aa4b2",
};
const GROUP_STYLES = {
  cracks: { dashes: /** @type {number[]} */ ([]), color: "", suffix: "" },
  doubtful: { dashes: [7, 6], color: "#fff", suffix: " ?" },
  rejected: { dashes: [1, 6], color: "#c4ccd8", suffix: " ✕" },
};
const MAX_LABELS = 150;
const MAX_OUTLINED_CRACKS = 500;
const MAX_SCALE_BAR_PX = 130;

/** @type {WeakMap<Crack, Map<number, Path2D>>} */
const pathCache = new WeakMap();
/** @type {(Hit & {box: Box})[]} */
let labels = [];

/** The crack under the pointer, and a point to ring. */
export const highlight = { crack: /** @type {Crack} */ (null), xy: /** @type {Point} */ (null) };

/** Returns one path per legend index. */
function getPaths(/** @type {Crack} */ crack) {
  if (!pathCache.has(crack)) {
    const paths = new Map();
    for (const [legendIndex, xy] of crack.lines) {
      if (!paths.has(legendIndex)) paths.set(legendIndex, new Path2D());
      const path = paths.get(legendIndex);
      path.moveTo(xy[0], xy[1]);
      for (let index = 2; index < xy.length; index += 2) path.lineTo(xy[index], xy[index + 1]);
    }
    pathCache.set(crack, paths);
  }
  return pathCache.get(crack);
}

/** @type {(first: Box, second: Box) => boolean} */
const doBoxesOverlap = ([x0, y0, x1, y1], [left, top, right, bottom]) =>
  x0 <= right && x1 >= left && y0 <= bottom && y1 >= top;

/** @type {(point: Point, start: Point, end: Point) => Point} */
function projectOntoSegment([x, y], [x0, y0], [x1, y1]) {
  const [dx, dy] = [x1 - x0, y1 - y0];
  const fraction = ((x - x0) * dx + (y - y0) * dy) / (dx * dx + dy * dy || 1);
  const clamped = Math.min(Math.max(fraction, 0), 1);
  return [x0 + clamped * dx, y0 + clamped * dy];
}

/**
 * Returns the nearest crack within `tolerance` CSS pixels, and its nearest point.
 * @type {(xy: Point, tolerance: number, filter?: (crack: Crack) => boolean) => {crack: Crack, xy: Point} | null}
 */
export function findLineAt([x, y], tolerance, filter = () => true) {
  let minDistance = tolerance / getZoom();
  const searchBox = [x - minDistance, y - minDistance, x + minDistance, y + minDistance];
  let hit = null;
  for (const crack of state.photo.cracks) {
    if (!doBoxesOverlap(crack.box_xyxy, searchBox) || !filter(crack)) continue;
    for (const [, line] of crack.lines) {
      for (let index = 2; index < line.length; index += 2) {
        const xy = projectOntoSegment(
          [x, y],
          line.slice(index - 2, index),
          line.slice(index, index + 2),
        );
        const distance = Math.hypot(xy[0] - x, xy[1] - y);
        if (distance < minDistance) [hit, minDistance] = [{ crack, xy }, distance];
      }
    }
  }
  return hit;
}

/** Returns the label of a crack, note or region at an image point. */
export function findLabelAt(/** @type {Point} */ xy) {
  const [x, y] = toScreen(xy);
  return labels.find(({ box }) => doBoxesOverlap(box, [x - 3, y - 3, x + 3, y + 3]));
}

/**
 * Returns the object that a click means. A line that is hit outranks a label over it.
 * @type {(input: PointerInput, filter?: (crack: Crack) => boolean) => Hit | null}
 */
export function findObjectAt({ xy, tolerance }, filter = () => true) {
  const label = findLabelAt(xy);
  const isLabelHit = label && (!label.crack || filter(label.crack));
  const line = findLineAt(xy, isLabelHit ? tolerance / 2 : tolerance, filter);
  if (line) return { crack: line.crack };
  return isLabelHit ? label : null;
}

/**
 * Strokes the current path so that it shows on light and dark backgrounds.
 * @type {(context: Context, color?: string) => void}
 */
export function strokeOutlined(context, color = "#fff") {
  Object.assign(context, { strokeStyle: `${DARK}b0`, lineWidth: 4 }).stroke();
  Object.assign(context, { strokeStyle: color, lineWidth: 2 }).stroke();
}

/** @type {(context: Context, xy: Point, radius?: number, color?: string) => void} */
export function drawRing(context, xy, radius = 7, color = "#fff") {
  const [x, y] = toScreen(xy);
  context.beginPath();
  context.arc(x, y, radius, 0, 2 * Math.PI);
  strokeOutlined(context, color);
}

/** @type {(context: Context, points: Point[], color?: string) => void} */
export function drawDashedLine(context, points, color = "#fff") {
  context.beginPath();
  for (const [x, y] of points.map(toScreen)) context.lineTo(x, y);
  context.setLineDash([4, 7]);
  strokeOutlined(context, color);
  context.setLineDash([]);
}

/** @type {(polygons: Point[][]) => Path2D} */
export function createPolygonPath(polygons) {
  const path = new Path2D();
  for (const polygon of polygons) {
    for (const [index, [x, y]] of polygon.entries()) path[index ? "lineTo" : "moveTo"](x, y);
    path.closePath();
  }
  return path;
}

/** @type {(context: Context, crack: Crack, selected: Crack, hasOutline: boolean) => void} */
function drawCrack(context, crack, selected, hasOutline) {
  const pixel = 1 / getZoom();
  const style = GROUP_STYLES[crack.group];
  const isHighlighted = crack === highlight.crack;
  const baseWidth = crack === selected ? 2.5 : 2;
  const width = isHighlighted ? 3.5 : baseWidth;
  context.globalAlpha = !selected || crack === selected || isHighlighted ? 1 : 0.6;
  context.setLineDash(style.dashes.map((length) => length * pixel));
  if (hasOutline) {
    Object.assign(context, { strokeStyle: `${DARK}90`, lineWidth: (width + 1.5) * pixel });
    for (const path of getPaths(crack).values()) context.stroke(path);
  }
  context.lineWidth = width * pixel;
  for (const [legendIndex, path] of getPaths(crack)) {
    context.strokeStyle = style.color || state.photo.legend[legendIndex][0];
    context.stroke(path);
  }
}

/**
 * A label that is not `isProminent` is left out where it would cover another.
 * @type {(context: Context, screenXy: Point, text: string, color: string, owner: object, isProminent: boolean) => void}
 */
function drawLabel(context, [x, y], text, color, owner, isProminent) {
  const halfWidth = context.measureText(text).width / 2 + 7;
  const box = [x - halfWidth, y - 10, x + halfWidth, y + 10];
  if (!isProminent && labels.some((other) => doBoxesOverlap(other.box, box))) return;
  labels.push({ box, ...owner });
  context.beginPath();
  context.roundRect(box[0], box[1], 2 * halfWidth, 20, 10);
  Object.assign(context, { fillStyle: isProminent ? color : `${DARK}d8` }).fill();
  Object.assign(context, { fillStyle: isProminent ? DARK : color }).fillText(text, x, y + 0.5);
}

/** @type {(context: Context, crack: Crack, isSelected: boolean) => void} */
function drawCrackLabel(context, crack, isSelected) {
  const [x, y] = toScreen(crack.focus_xy);
  const [left, top, right, bottom] = crack.box_xyxy;
  const offset = 24 + (crack.width_max_px ?? 0) * getZoom();
  const suffix = GROUP_STYLES[crack.group].suffix || (crack.review ? " ✓" : "");
  const position = right - left > bottom - top ? [x, y - offset] : [x + offset + 6, y];
  drawLabel(
    context,
    position,
    crack.crack_id + suffix,
    LABEL_COLORS[crack.review],
    { crack },
    isSelected,
  );
}

/** Returns where in the image a scale holds, if it is not uniform. */
function getScaleBarSuffix(/** @type {Photo["scale"]} */ scale) {
  if (scale?.homography) return " at the reference";
  return scale?.camera ? " at the centre" : "";
}

/**
 * Draws a scale bar in the survey's units, at most `maxLengthPx` canvas pixels long, that ends at
 * a point of the canvas. `zoom` is canvas pixels per image pixel.
 * @type {(context: Context, endXy: Point, maxLengthPx: number, zoom: number, mmPerPx: number | null, suffix?: string) => void}
 */
export function drawScaleBar(context, [right, y], maxLengthPx, zoom, mmPerPx, suffix = "") {
  const { units } = state.survey.details;
  const { lengthPx, label } = computeScaleBar(maxLengthPx / zoom, mmPerPx, units);

  context.beginPath();
  context.moveTo(right, y);
  context.lineTo(right - lengthPx * zoom, y);
  strokeOutlined(context);
  const text = label + suffix;
  Object.assign(context, {
    font: FONT,
    lineJoin: "round",
    textBaseline: "middle",
    textAlign: "right",
    strokeStyle: DARK,
    lineWidth: 3,
    fillStyle: "#fff",
  });
  context.strokeText(text, right, y + 14);
  context.fillText(text, right, y + 14);
}

/** @type {(context: Context, region: Region) => void} */
function drawRegion(context, region) {
  const color = region.kind ? DEFECT_COLOR : IGNORED_COLOR;
  const outline = region.outline_xy.map(toScreen);
  const path = createPolygonPath([outline]);
  Object.assign(context, { fillStyle: region.kind ? `${color}30` : `${DARK}70` }).fill(path);
  Object.assign(context, { strokeStyle: color, lineWidth: 2 }).stroke(path);
  const [x, y] = outline.reduce((top, xy) => (xy[1] < top[1] ? xy : top));
  drawLabel(context, [x, y + 2], formatRegionName(region), color, { region }, true);
}

/**
 * Marks where the width of the selected crack was read, and the stretches left out of it.
 * @type {(context: Context, crack: Crack) => void}
 */
function drawWidthEvidence(context, crack) {
  for (const { points_xy: points } of crack.excluded_stretches) {
    for (const xy of [points[0], points.at(-1)]) drawRing(context, xy, 4, IGNORED_COLOR);
  }
  if (crack.excluded_xy) drawRing(context, crack.excluded_xy, 11, DEFECT_COLOR);
  if (!crack.width_max_px) return;
  const widthPx = crack.width_max_px * getZoom();
  const evidence = getEvidence();
  if (!evidence || widthPx < MIN_EDGE_SPACING_PX)
    return drawRing(context, crack.focus_xy, Math.max(widthPx, 11));
  for (const edge of evidence.edges_xy) {
    context.beginPath();
    for (const [x, y] of edge.map(toScreen)) context.lineTo(x, y);
    Object.assign(context, { strokeStyle: EDGE_COLOR, lineWidth: 1.5 }).stroke();
  }
}

/** @param {Context} context */
function drawResults(context) {
  for (const region of listRegions()) drawRegion(context, region);
  const selected = getSelectedCrack();
  const visibleBox = getVisibleBox();
  const others = state.photo.cracks.filter(
    (crack) => crack !== selected && doBoxesOverlap(crack.box_xyxy, visibleBox),
  );
  drawInImageCoordinates(context, () => {
    context.fillStyle = "#ff174440";
    context.fill(createPolygonPath(state.photo.unseen_xy));
    for (const crack of others.toReversed())
      drawCrack(context, crack, selected, others.length <= MAX_OUTLINED_CRACKS);
    if (selected) drawCrack(context, selected, selected, true);
  });
  for (const note of state.photo.annotations) {
    const [x, y] = toScreen(note.at_xy);
    drawRing(context, note.at_xy, 5, NOTE_COLOR);
    drawLabel(
      context,
      [x, y - 20],
      note.kind === "other" ? "note" : note.kind,
      NOTE_COLOR,
      { note },
      true,
    );
  }
  if (selected) drawWidthEvidence(context, selected);
  if (selected) drawCrackLabel(context, selected, true);
  for (const crack of others.slice(0, MAX_LABELS)) drawCrackLabel(context, crack, false);
}

subscribe("evidence", requestRedraw);
layers.push((context) => {
  labels = [];
  Object.assign(context, {
    lineCap: "round",
    lineJoin: "round",
    font: FONT,
    textAlign: "center",
    textBaseline: "middle",
  });
  if (state.isOverlayVisible) drawResults(context);
  if (highlight.xy) drawRing(context, highlight.xy);
  const { scale } = state.photo;
  drawScaleBar(
    context,
    [context.canvas.clientWidth - 16, 18],
    MAX_SCALE_BAR_PX,
    getZoom(),
    scale?.mm_per_px,
    getScaleBarSuffix(scale),
  );
});
