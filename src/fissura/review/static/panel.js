// The side panel: the photo's summary, and the list of its cracks and notes.

import { createButton, createElement, createKeyLabel, getElement, setChildren } from "./dom.js";
import { bindTarget, saveEdit } from "./edits.js";
import { removePhotos, showDescriptionDialog } from "./manage.js";
import { highlight } from "./overlay.js";
import { enqueueCommand } from "./queue.js";
import { formatRegionArea, formatRegionName, listRegions } from "./regions.js";
import { getSelectedCrack, selectCrack, state, subscribe } from "./state.js";
import { activateTool } from "./tools/index.js";
import { showNoteDialog } from "./tools/note.js";
import { showRegionDialog } from "./tools/region.js";
import { getZoom, requestRedraw, showBox, showPoint } from "./viewer.js";

const GROUP_TITLES = { cracks: "Cracks", doubtful: "Doubtful, not counted", rejected: "Rejected" };
/** Per group, around the selected crack. A wall map can have thousands. */
const MAX_ROWS = 60;
/**
 * The order in which the keys step through cracks. Edits do not change it.
 * @type {number[]}
 */
let crackOrder = [];

/** @param {Crack} crack */
export function focusCrack(crack) {
  selectCrack(crack.crack_id);
  showBox(crack.box_xyxy);
}

/**
 * Returns the next (1) or previous (-1) crack that passes `filter`, wrapping around.
 * @type {(direction: number, filter?: (crack: Crack) => boolean) => Crack | undefined}
 */
export function findAdjacentCrack(direction, filter = () => true) {
  const cracksById = new Map(state.photo.cracks.map((crack) => [crack.crack_id, crack]));
  const cracks = (direction > 0 ? crackOrder : crackOrder.toReversed()).map((id) =>
    cracksById.get(id),
  );
  const start = cracks.indexOf(getSelectedCrack()) + 1;
  return [...cracks.slice(start), ...cracks.slice(0, start)].find(filter);
}

function resetScale() {
  const target = bindTarget();
  enqueueCommand({ label: "Reset the scale", run: () => saveEdit(target, "reset_scale") });
}

function createScaleLine() {
  const { scale, own_scale: isSetInReview } = state.photo;
  const error = scale?.relative_error ? ` ±${(100 * scale.relative_error).toFixed(1)}%` : "";
  const text = scale
    ? `${Number(scale.mm_per_px.toPrecision(3))} mm/px${error}`
    : "No scale, so sizes are in pixels.";
  const button = isSetInReview
    ? createButton("link", resetScale, "Reset")
    : scale?.source !== "georeference" &&
      createButton("link", () => activateTool("scale"), scale ? "Change" : "Set it");
  return createElement("p", { className: "muted", title: scale?.note ?? "" }, text, button);
}

function createDescriptionLine() {
  const { element, notes, row } = state.photo;
  return createElement(
    "p",
    { className: "muted" },
    createElement("span", {}, [element || "No element", notes].filter(Boolean).join(" · ")),
    createButton("link", () => showDescriptionDialog([row]), "Describe"),
    createButton("link", () => removePhotos([row]), "Remove photo"),
  );
}

function renderSummary() {
  const { verdict, quality, remarks, legend, source } = state.photo;
  const paragraphs = remarks.map((text) => createElement("p", {}, text));
  setChildren(
    getElement("summary"),
    createElement(
      "p",
      { className: quality.status === "inspected" ? "verdict" : "caution" },
      verdict,
    ),
    createScaleLine(),
    createDescriptionLine(),
    remarks.length &&
      createElement(
        "details",
        { className: "muted" },
        createElement("summary", {}, "About this image"),
        paragraphs,
      ),
  );
  const legendItems = legend.map(([color, text]) => {
    const swatch = createElement("i");
    swatch.style.background = color;
    return createElement("span", {}, swatch, text);
  });
  setChildren(getElement("legend"), legendItems);
  setChildren(getElement("source"), source).title = source;
}

function renderCheckButton() {
  const { cracks, reviewed_at: reviewedAt } = state.photo;
  const unreviewedCount = cracks.filter(
    (crack) => crack.group === "cracks" && !crack.review,
  ).length;
  const label = unreviewedCount
    ? `Accept ${unreviewedCount} left, mark as checked`
    : "Mark photo as checked";
  const button = setChildren(
    getElement("check"),
    reviewedAt ? "✓ Checked. Reopen" : [label, createKeyLabel("C")],
  );
  button.className = reviewedAt ? "framed good" : "primary";
  button.dataset.command = reviewedAt ? "reopen" : "check";
  button.title = reviewedAt
    ? new Date(reviewedAt).toLocaleString()
    : "Accepts its remaining cracks, and says that there are no others";
}

/** @param {Crack | null} crack */
function highlightCrack(crack) {
  highlight.crack = crack;
  requestRedraw();
}

/** @param {Crack} crack */
function createCrackRow(crack) {
  const review = crack.is_unconfirmed ? "unsure" : crack.review;
  const status = (crack.note ? "✎ " : "") + (review === "rejected" ? "" : review);
  return createElement(
    "button",
    {
      className: `crack ${crack.group}`,
      ariaCurrent: String(crack.crack_id === state.selectedCrackId),
      onclick: () => focusCrack(crack),
      onmouseenter: () => highlightCrack(crack),
      onmouseleave: () => highlightCrack(null),
    },
    createElement("b", {}, String(crack.crack_id)),
    createElement("span", {}, crack.words.width),
    createElement("span", { className: "muted" }, crack.words.length),
    createElement(
      "span",
      { className: crack.group === "cracks" && crack.review ? "mark good" : "mark" },
      status,
    ),
  );
}

/** @param {Note} note */
function createNoteRow(note) {
  function openNote() {
    showPoint(note.at_xy, getZoom());
    showNoteDialog(note);
  }
  return createButton("note", openNote, createElement("b", {}, note.kind), note.text);
}

/** @param {Region} region */
function createRegionRow(region) {
  const text = [formatRegionArea(region), region.text].filter(Boolean).join(" · ");
  return createButton(
    "note region",
    () => showRegionDialog(region),
    createElement("b", {}, formatRegionName(region)),
    text,
  );
}

/** @type {(title: string, count: number, columns?: string) => HTMLElement} */
const createHeading = (title, count, columns) =>
  createElement(
    "h3",
    {},
    title,
    createElement("span", {}, String(count)),
    columns && createElement("small", {}, columns),
  );

/** @param {[string, string]} entry */
function createGroupRows([group, title]) {
  const cracks = state.photo.cracks.filter((crack) => crack.group === group);
  if (!cracks.length) return [];
  const start = Math.max(cracks.indexOf(getSelectedCrack()) - MAX_ROWS / 2, 0);
  const remaining = cracks.slice(start + MAX_ROWS);
  return [
    createHeading(title, cracks.length, group === "cracks" ? "width, length" : ""),
    start > 0 && createButton("link", () => focusCrack(cracks[start - 1]), `${start} before`),
    cracks.slice(start, start + MAX_ROWS).map(createCrackRow),
    remaining.length > 0 &&
      createButton("link", () => focusCrack(remaining[0]), `${remaining.length} more`),
  ];
}

function renderRows() {
  const notes = state.photo.annotations;
  const noteRows = notes.length > 0 && [
    createHeading("Notes", notes.length),
    notes.map(createNoteRow),
  ];
  const regions = listRegions();
  const regionRows = regions.length > 0 && [
    createHeading("Areas", regions.length),
    regions.map(createRegionRow),
  ];
  const list = setChildren(
    getElement("cracks"),
    regionRows,
    Object.entries(GROUP_TITLES).map(createGroupRows),
    noteRows,
  );
  list.querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
}

subscribe("photo-opened", () => {
  crackOrder = [];
});
subscribe("photo", () => {
  const ids = new Set(state.photo.cracks.map((crack) => crack.crack_id));
  crackOrder = [...new Set([...crackOrder.filter((id) => ids.has(id)), ...ids])];
  highlight.crack = null;
  renderSummary();
  renderCheckButton();
  renderRows();
});
subscribe("selection", () => state.photo && renderRows());
