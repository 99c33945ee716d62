// Steps through the survey's governing points, worst first. Its commands act on the selected
// crack, and the pointer works as the caliper.

import { getJson, loadPhoto } from "../api.js";
import { getCloseUpUrl, isCloseUpLoading } from "../closeup.js";
import { enqueueWidthDecision, isDecided } from "../decisions.js";
import { createButton, createElement, createKeyLabel, formatCount, showToast } from "../dom.js";
import { bindTarget, saveEdit } from "../edits.js";
import { highlight } from "../overlay.js";
import { checkQueueRunning, enqueueCommand, queueState } from "../queue.js";
import { requireReviewer } from "../reviewer.js";
import { emitEvent, getSelectedCrack, selectCrack, state } from "../state.js";
import { showBox, showGoverningPoint } from "../viewer.js";
import { caliperTool, createSnapToggle } from "./caliper.js";

const PREFETCH_COUNT = 2;
/** A point that has been on screen for less than this cannot have been looked at. */
const MIN_VIEWING_MS = 250;

/** @type {Set<string>} */
const skippedKeys = new Set();
/** @type {{photoId: number, crackId: number}[]} */
let visitedPoints = [];
let remainingCount = 0;
let shownTime = 0;

const getPointKey = (/** @type {number} */ photoId, /** @type {Crack} */ crack) =>
  `${photoId}/${crack.crack_id}`;

function focusSelectedPoint() {
  const crack = getSelectedCrack();
  if (crack) showGoverningPoint(crack, true);
  shownTime = performance.now();
  emitEvent("tool");
}

/** @type {(photoId: number, crackId: number) => Promise<void>} */
async function openPoint(photoId, crackId) {
  await loadPhoto(photoId);
  selectCrack(crackId);
  focusSelectedPoint();
}

async function openNextPoint() {
  /** @type {{total: number, items: {photo_id: number, crack: Crack, evidence: Evidence}[]}} */
  const { total, items } = await getJson(
    `governing-points?limit=${skippedKeys.size + 1 + PREFETCH_COUNT}`,
  );
  const [next, ...later] = items.filter(
    (item) => !skippedKeys.has(getPointKey(item.photo_id, item.crack)),
  );
  remainingCount = total;
  if (next) await openPoint(next.photo_id, next.crack.crack_id);
  else selectCrack(null);
  for (const { evidence } of later.slice(0, PREFETCH_COUNT)) {
    new Image().src = getCloseUpUrl(evidence);
  }
  emitEvent("tool");
}

function advance() {
  const crack = getSelectedCrack();
  if (crack) visitedPoints.push({ photoId: state.photo.photo_id, crackId: crack.crack_id });
  enqueueCommand({ run: openNextPoint });
}

/** @type {Record<string, (crack: Crack) => unknown>} */
const ACTIONS = {
  Enter(crack) {
    if (isDecided(crack) ? checkQueueRunning() : enqueueWidthDecision(crack, "confirm_width"))
      advance();
  },
  M(crack) {
    if (highlight.crack === crack && highlight.xy) {
      return enqueueWidthDecision(crack, "set_caliper", { points_xy: [highlight.xy], snap: true });
    }
    showBox(crack.box_xyxy);
    return showToast("Click where the width should govern.");
  },
  X(crack) {
    if (enqueueWidthDecision(crack, "exclude_stretch", { points_xy: [] }))
      enqueueCommand({ run: focusSelectedPoint });
  },
  R(crack) {
    const target = bindTarget(crack);
    const run = () => saveEdit(target, "reject", { crack_id: crack.crack_id });
    if (enqueueCommand({ label: `Reject crack ${crack.crack_id}`, run })) advance();
  },
  "→"(crack) {
    skippedKeys.add(getPointKey(state.photo.photo_id, crack));
    if (checkQueueRunning()) advance();
  },
};

/** Keys are not buffered here: each acts only on a point that the user has had on screen. */
function runAction(/** @type {string} */ key) {
  if (
    queueState.pendingCount ||
    isCloseUpLoading() ||
    performance.now() - shownTime < MIN_VIEWING_MS
  )
    return;
  const crack = getSelectedCrack();
  if (crack) ACTIONS[key](crack);
  else advance();
}

function goBack() {
  const point = checkQueueRunning() && visitedPoints.pop();
  if (point) enqueueCommand({ run: () => openPoint(point.photoId, point.crackId) });
}

/** @type {(className: string, text: string, key: string) => HTMLElement} */
const createActionButton = (className, text, key) =>
  createButton(className, () => runAction(key), text, createKeyLabel(key));

/** @type {Tool} */
export const widthsTool = {
  ...caliperTool,
  shortcut: "Q",
  async prepare() {
    await requireReviewer();
    skippedKeys.clear();
    visitedPoints = [];
    return enqueueCommand({ run: openNextPoint });
  },
  getHint() {
    const crack = getSelectedCrack();
    const backButton =
      visitedPoints.length > 0 && createButton("framed", goBack, "Back", createKeyLabel("←"));
    if (!crack) {
      const text = remainingCount
        ? `${formatCount(remainingCount, "governing point")} left. Press Q to start again.`
        : "No governing point is left to confirm.";
      return [createElement("span", {}, text), backButton];
    }
    return [
      createElement("span", {}, `${remainingCount.toLocaleString("en")} left`),
      createActionButton("primary", isDecided(crack) ? "Next" : "Confirm", "Enter"),
      createActionButton("framed", "Move", "M"),
      createActionButton("framed", "Exclude", "X"),
      createActionButton("framed", "No crack", "R"),
      createActionButton("framed", "Skip", "→"),
      backButton,
      createSnapToggle(),
    ];
  },
  onKey(key) {
    if (key === "←") goBack();
    else if (key in ACTIONS) runAction(key);
    else return false;
    return true;
  },
};
