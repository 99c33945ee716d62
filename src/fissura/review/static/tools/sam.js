// The SAM tool: prompt by click or box, then choose among the masks.

import { getJson, postJson } from "../api.js";
import { showDialog } from "../dialog.js";
import {
  createButton,
  createElement,
  createKeyLabel,
  createToggle,
  showError,
  showToast,
} from "../dom.js";
import { bindTarget, enqueueDrawing, saveEdit } from "../edits.js";
import { createPolygonPath, drawRing, strokeOutlined } from "../overlay.js";
import { emitEvent, state } from "../state.js";
import { drawInImageCoordinates, getVisibleBox, getZoom, toScreen } from "../viewer.js";

/** @type {{inside_xy: Point[], outside_xy: Point[], box_xyxy: Box | null}} */
let prompt;
/** @type {{score: number, outlines_xy: Point[][]}[]} */
let masks = [];
let maskIndex = 0;
/** @type {Promise<any> | null} */
let latestRequest = null;
let isDownloadAllowed = false;
let isExcluding = false;

function resetPrompt() {
  prompt = { inside_xy: [], outside_xy: [], box_xyxy: null };
  masks = [];
  latestRequest = null;
  isExcluding = false;
}

async function checkAvailability() {
  const status = await getJson("sam");
  if (status === "not installed") {
    throw new Error(
      'SAM is not installed. In the Fissura directory, run pip install ".[sam]", then start the review again.',
    );
  }
  if (status !== "not fetched" || isDownloadAllowed) return true;
  const text =
    "SAM's weights (facebook/sam-vit-base, 375 MB) are fetched once from huggingface.co, at your first click. No photo leaves this computer.";
  isDownloadAllowed = Boolean(
    await showDialog("Download SAM?", createElement("p", {}, text), ["Download"]),
  );
  return isDownloadAllowed;
}

async function requestMasks() {
  const body = { ...prompt, view_xyxy: getVisibleBox(), fetch: isDownloadAllowed };
  const request = postJson(`photos/${state.photo.photo_id}/masks`, body);
  latestRequest = request;
  emitEvent("tool");
  const result = await request.catch(showError);
  if (request !== latestRequest) return;
  if (result) isDownloadAllowed = false;
  if (result?.length === 0) showToast("SAM found nothing there.");
  masks = result ?? [];
  latestRequest = null;
  selectMask(0);
}

/** @param {number} index */
function selectMask(index) {
  maskIndex = index;
  emitEvent("tool");
}

function addSelectedMask() {
  const [target, savedMasks, fields] = [
    bindTarget(),
    masks,
    { outlines_xy: masks[maskIndex].outlines_xy },
  ];
  enqueueDrawing("Add the mask's crack", async () => {
    await saveEdit(target, "add_mask", fields);
    if (masks === savedMasks) resetPrompt();
    emitEvent("tool");
  });
}

function toggleExcluding() {
  isExcluding = !isExcluding;
  emitEvent("tool");
}

/** @type {Tool} */
export const samTool = {
  shortcut: "P",
  reset: resetPrompt,
  prepare: checkAvailability,
  isInProgress: () => Boolean(prompt.inside_xy.length || prompt.box_xyxy),
  getHint() {
    if (latestRequest && isDownloadAllowed) return "Downloading SAM, which can take minutes…";
    if (latestRequest) return "SAM is running. A new view takes some seconds…";
    if (!masks.length) return "Zoom in, then click on a crack or drag a box around it.";
    return [
      masks.map(({ score }, index) =>
        createToggle(
          `Mask ${index + 1}`,
          index === maskIndex,
          () => selectMask(index),
          `SAM's score: ${score.toFixed(2)}`,
        ),
      ),
      createToggle(
        "Leave out",
        isExcluding,
        toggleExcluding,
        "The next clicks mark what is no crack (or Shift-click)",
      ),
      createButton("primary", addSelectedMask, "Add crack", createKeyLabel("Enter")),
    ];
  },
  onTap({ xy, shiftKey }) {
    prompt[shiftKey || isExcluding ? "outside_xy" : "inside_xy"].push(xy);
    requestMasks();
  },
  acceptsDrag: () => true,
  onDrag(start, end, isFinished) {
    resetPrompt();
    prompt.box_xyxy = [...start, ...end];
    if (isFinished) requestMasks();
    else emitEvent("tool");
  },
  onKey(key) {
    if (masks[Number(key) - 1]) selectMask(Number(key) - 1);
    else if (key === "Enter" && masks.length) addSelectedMask();
    else return false;
    return true;
  },
  draw(context) {
    drawInImageCoordinates(context, () => {
      const path = createPolygonPath(masks[maskIndex]?.outlines_xy ?? []);
      Object.assign(context, {
        fillStyle: "#2f9bff40",
        strokeStyle: "#2f9bff",
        lineWidth: 1.5 / getZoom(),
      });
      context.fill(path, "evenodd");
      context.stroke(path);
    });
    for (const xy of prompt.inside_xy) drawRing(context, xy, 5, "#5fe39a");
    for (const xy of prompt.outside_xy) drawRing(context, xy, 5, "#ff6b6b");
    if (!prompt.box_xyxy) return;
    const [[x0, y0], [x1, y1]] = [prompt.box_xyxy.slice(0, 2), prompt.box_xyxy.slice(2)].map(
      toScreen,
    );
    context.beginPath();
    context.rect(x0, y0, x1 - x0, y1 - y0);
    strokeOutlined(context);
  },
};
