// The close-up of the selected crack's governing point, with its measured edges and a scale bar.

import { getElement } from "./dom.js";
import { getEvidence, isEvidencePending } from "./evidence.js";
import { drawScaleBar, EDGE_COLOR } from "./overlay.js";
import { emitEvent, getSelectedCrack, state, subscribe } from "./state.js";

const FAILURE_TEXT = "The close-up could not be loaded.";
const figure = getElement("closeup");
export const canvas = figure.querySelector("canvas");
const caption = figure.querySelector("figcaption");
const context = canvas.getContext("2d");

/** @type {HTMLImageElement | null} */
let image = null;

/** A photo's id is unique only within a survey, so the survey's key is part of the cache key. */
export function getCloseUpUrl(/** @type {Evidence} */ evidence) {
  const url = new URL(evidence.url, location.href);
  url.searchParams.set("survey", state.survey.key);
  return url.href;
}

/** Whether the close-up is still loading, so that the user cannot have seen it. */
export const isCloseUpLoading = () => isEvidencePending() || Boolean(image && !image.complete);

/** Returns the point of the image that a click on the close-up means. */
export function toImagePoint(/** @type {MouseEvent} */ { offsetX, offsetY }) {
  const [left, top, width] = getEvidence().box_xywh;
  const zoom = canvas.clientWidth / width;
  return [left + offsetX / zoom - 0.5, top + offsetY / zoom - 0.5];
}

/** @param {Evidence} evidence */
function drawCloseUp({
  box_xywh: [left, top, width, height],
  edges_xy: edges,
  mm_per_px: mmPerPx,
}) {
  canvas.style.aspectRatio = `${width} / ${height}`;
  const zoom = canvas.clientWidth / width;
  canvas.width = Math.round(zoom * width * devicePixelRatio);
  canvas.height = Math.round(zoom * height * devicePixelRatio);
  if (!zoom || !image.complete || !image.naturalWidth) return;
  context.scale(devicePixelRatio, devicePixelRatio);
  context.imageSmoothingQuality = "high";
  context.drawImage(image, 0, 0, zoom * width, zoom * height);
  for (const edge of state.isOverlayVisible ? edges : []) {
    context.beginPath();
    for (const [x, y] of edge) {
      context.lineTo(zoom * (x - left + 0.5), zoom * (y - top + 0.5));
    }
    Object.assign(context, { strokeStyle: EDGE_COLOR, lineWidth: 1.25 }).stroke();
  }
  drawScaleBar(context, [zoom * width - 10, zoom * height - 28], (zoom * width) / 3, zoom, mmPerPx);
}

export function renderCloseUp() {
  const crack = getSelectedCrack();
  const evidence = getEvidence();
  figure.hidden = !crack;
  if (!evidence) {
    image = null;
    context.clearRect(0, 0, canvas.width, canvas.height);
    caption.textContent = isEvidencePending() ? "\u00a0" : FAILURE_TEXT;
    return;
  }
  const src = getCloseUpUrl(evidence);
  if (image?.src !== src) {
    image = Object.assign(new Image(), { src, onload: onLoadSettled, onerror: onLoadSettled });
  }
  const hasFailed = image.complete && !image.naturalWidth;
  caption.textContent = hasFailed
    ? FAILURE_TEXT
    : [crack.words.width, crack.grade].filter(Boolean).join(" · ");
  drawCloseUp(evidence);
}

function onLoadSettled() {
  renderCloseUp();
  emitEvent("tool");
}

subscribe("evidence", onLoadSettled);
subscribe("photo", renderCloseUp);
subscribe("selection", renderCloseUp);
new ResizeObserver(renderCloseUp).observe(canvas);
