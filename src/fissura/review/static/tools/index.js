// The registry of tools, and the routing of pointer input to the active one.

import { canvas as closeUpCanvas, toImagePoint } from "../closeup.js";
import { getElement, setChildren, showError } from "../dom.js";
import { getEvidence } from "../evidence.js";
import { highlight } from "../overlay.js";
import { getSelectedCrack, selectCrack, state, subscribe } from "../state.js";
import {
  getZoom,
  layers,
  MAX_CLICK_DISTANCE_PX,
  requestRedraw,
  showGoverningPoint,
  toImage,
  viewer,
  viewerElement,
} from "../viewer.js";
import { caliperTool, excludeTool } from "./caliper.js";
import { addTool, splitTool, trimTool } from "./draw.js";
import { joinTool } from "./join.js";
import { noteTool } from "./note.js";
import { regionTool } from "./region.js";
import { samTool } from "./sam.js";
import { createScaleTool } from "./scale.js";
import { selectTool } from "./select.js";
import { widthsTool } from "./widths.js";

/** A crack often ends at the frame, so a tap up to this many CSS pixels outside it counts. */
const EDGE_TOLERANCE_PX = 30;

/**
 * Each has a button with its name as `data-tool` in index.html.
 * @type {Record<string, Tool>}
 */
export const TOOLS = {
  select: selectTool,
  add: addTool,
  split: splitTool,
  trim: trimTool,
  join: joinTool,
  caliper: caliperTool,
  exclude: excludeTool,
  region: regionTool,
  scale: createScaleTool(() => activateTool("select")),
  note: noteTool,
  sam: samTool,
  widths: widthsTool,
};
export const toolButtons = /** @type {HTMLElement[]} */ ([
  ...document.querySelectorAll("button[data-tool]"),
]);
let activeTool = selectTool;
/** @type {Point | null} */
let pointerXy = null;

function renderHint() {
  const hint = state.photo && activeTool.getHint();
  setChildren(getElement("hint"), hint).hidden = !hint;
  requestRedraw();
}

function resetTool() {
  Object.assign(highlight, { crack: null, xy: null });
  activeTool.reset?.();
  renderHint();
}

/** @param {string} name */
export async function activateTool(name) {
  const tool = TOOLS[name];
  if (tool.prepare && !(await tool.prepare().catch(showError))) return;
  activeTool = tool;
  viewerElement.dataset.tool = name;
  for (const button of toolButtons) button.ariaPressed = String(button.dataset.tool === name);
  resetTool();
}

/** Cancels a partial gesture; failing that, leaves the tool; failing that, clears the selection. */
export function cancelInteraction() {
  if (activeTool.isInProgress?.()) resetTool();
  else if (activeTool !== selectTool) activateTool("select");
  else selectCrack(null);
}

/** Returns whether the active tool consumed the key. */
export const sendKeyToTool = (/** @type {string} */ key) => activeTool.onKey?.(key) ?? false;

/** @type {(event: any) => PointerInput} */
function toPointerInput({ clientX, clientY, pointerType, shiftKey }) {
  const { left, top } = viewerElement.getBoundingClientRect();
  return {
    xy: toImage([clientX - left, clientY - top]),
    tolerance: pointerType === "touch" ? 24 : 12,
    shiftKey,
  };
}

/** Returns the nearest point of the image, or null if `xy` is well outside it. */
function clampToImage(/** @type {Point} */ [x, y]) {
  const [height, width] = state.photo.size_hw;
  const clamped = [Math.min(Math.max(x, 0), width - 1), Math.min(Math.max(y, 0), height - 1)];
  return Math.hypot(clamped[0] - x, clamped[1] - y) * getZoom() < EDGE_TOLERANCE_PX
    ? clamped
    : null;
}

/** @type {PointerInput | null} */
let pendingTap = null;
/** @type {Point | null} */
let dragStartXy = null;
let isToolDragging = false;

viewer.addHandler("canvas-press", ({ originalEvent }) => {
  /** @type {HTMLElement} */ (document.activeElement).blur();
  document.body.classList.remove("list-open");
  pendingTap = null;
  const input = toPointerInput(originalEvent);
  dragStartXy = state.photo && activeTool.acceptsDrag?.(input) ? input.xy : null;
  isToolDragging = false;
});
// The viewer reports a tap on release, before the browser's own click. A dialog that opened then
// would receive that click, so the tool waits for it.
viewer.addHandler("canvas-click", ({ quick, originalEvent }) => {
  pendingTap = quick && state.photo && !isToolDragging ? toPointerInput(originalEvent) : null;
});
viewerElement.addEventListener("click", () => {
  if (!pendingTap) return;
  const input = pendingTap;
  const xy = clampToImage(input.xy);
  pendingTap = null;
  if (xy || activeTool.findHoverTarget) activeTool.onTap({ ...input, xy: xy ?? input.xy });
  renderHint();
});

closeUpCanvas.onclick = (event) => {
  if (activeTool === selectTool) return showGoverningPoint(getSelectedCrack());
  if (!getEvidence()) return;
  activeTool.onTap({ ...toPointerInput(event), xy: toImagePoint(event) });
  renderHint();
};

/** @type {(event: Event, isFinished: boolean) => void} */
function forwardDrag(event, isFinished) {
  if (!dragStartXy) return;
  const { xy } = toPointerInput(event);
  isToolDragging ||=
    Math.hypot(xy[0] - dragStartXy[0], xy[1] - dragStartXy[1]) * getZoom() > MAX_CLICK_DISTANCE_PX;
  if (isToolDragging) activeTool.onDrag(dragStartXy, xy, isFinished);
}
viewer.addHandler("canvas-drag", (event) => {
  event.preventDefaultAction = Boolean(dragStartXy);
  forwardDrag(event.originalEvent, false);
});
viewer.addHandler("canvas-drag-end", ({ originalEvent }) => forwardDrag(originalEvent, true));
viewer.addHandler("canvas-pinch", () => {
  if (isToolDragging) resetTool();
  dragStartXy = null;
});

/** @param {PointerInput | null} input */
function updateHover(input) {
  if (!state.photo) return;
  const hit = input && activeTool.findHoverTarget?.(input);
  const hasChanged = hit?.crack !== highlight.crack || hit?.xy || highlight.xy;
  pointerXy = input?.xy;
  Object.assign(highlight, { crack: hit?.crack, xy: hit?.xy });
  viewerElement.classList.toggle("over-target", Boolean(hit));
  if (hasChanged || activeTool.isInProgress?.()) requestRedraw();
}
viewerElement.onpointermove = (event) => event.buttons || updateHover(toPointerInput(event));
viewerElement.onpointerleave = () => updateHover(null);

layers.push((context) => activeTool.draw?.(context, pointerXy));
for (const button of toolButtons) {
  button.title = `${button.ariaLabel ?? button.textContent} (${TOOLS[button.dataset.tool].shortcut})`;
  button.onclick = () => activateTool(button.dataset.tool);
}
subscribe("photo-opened", resetTool);
for (const name of /** @type {const} */ (["tool", "selection", "photo"]))
  subscribe(name, renderHint);
activateTool("select");
