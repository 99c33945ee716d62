// The selected crack's figures and fields. Typed text is a draft until the server has stored it.

import {
  createElement,
  createKeyLabel,
  getElement,
  getInput,
  setChildren,
  showError,
} from "./dom.js";
import { bindTarget, saveEdit } from "./edits.js";
import { createProfileFigure } from "./profile.js";
import { enqueueCommand } from "./queue.js";
import { formatAttribution } from "./reviewer.js";
import { getSelectedCrack, state, subscribe } from "./state.js";
import { parseLengthMm } from "./units.js";

/**
 * By edit action, which is also the id of the input.
 * @type {Record<string, {name: string, read: (crack: Crack) => string, parse: (text: string) => object}>}
 */
const FIELDS = {
  retype: { name: "type", read: (crack) => crack.type, parse: (type) => ({ type }) },
  gauge: {
    name: "gauge reading",
    read: (crack) => String(crack.gauge_mm ?? ""),
    parse: (text) => ({ mm: parseLengthMm(text), governs: true }),
  },
  comment: { name: "remark", read: (crack) => crack.note, parse: (text) => ({ text }) },
};
const WIDTH_METHODS = {
  confirmed: "Confirmed",
  caliper: "Caliper",
  gauge: "Gauge",
  exclusion: "Stretch excluded",
};
const ACCEPT_LABELS = { cracks: "Accept", doubtful: "Promote", rejected: "Restore" };

/** @type {Map<string, string>} */
const drafts = new Map();
/**
 * The photo and crack that the fields show.
 * @type {Target | null}
 */
let shownTarget = null;

/** @type {(target: Target, action: string) => string} */
const getDraftKey = ({ photoId, cracks }, action) => `${photoId}/${cracks[0].crack_id}/${action}`;

export const hasDrafts = () => drafts.size > 0;

/** Returns a crack of the current photo with text that is not stored, and that field's name. */
export function findDraft() {
  for (const crack of drafts.size ? state.photo.cracks : []) {
    const action = Object.keys(FIELDS).find((name) =>
      drafts.has(getDraftKey(bindTarget(crack), name)),
    );
    if (action) return { crack, name: FIELDS[action].name };
  }
  return null;
}

/** @param {string} action */
function commitDraft(action) {
  const target = shownTarget;
  const key = target && getDraftKey(target, action);
  if (!drafts.has(key)) return;
  const text = drafts.get(key);
  const [crack] = target.cracks;
  function dropDraft() {
    if (drafts.get(key) === text) drafts.delete(key);
    renderFields();
  }
  try {
    const fields = { crack_id: crack.crack_id, ...FIELDS[action].parse(text) };
    enqueueCommand({
      label: `The ${FIELDS[action].name} of crack ${crack.crack_id}`,
      key,
      discard: dropDraft,
      async run() {
        // Leaving the field twice queues its text twice.
        if (!drafts.has(key)) return;
        const current = state.photo.cracks.find(({ crack_id }) => crack_id === crack.crack_id);
        const isStored =
          state.photo.photo_id === target.photoId &&
          current &&
          FIELDS[action].read(current) === text;
        if (!isStored) await saveEdit(target, action, fields);
        dropDraft();
      },
    });
  } catch (error) {
    showError(error);
  }
}

function renderFields() {
  for (const [action, { read }] of shownTarget ? Object.entries(FIELDS) : []) {
    const input = getInput(action);
    const draft = drafts.get(getDraftKey(shownTarget, action));
    const value = draft ?? read(shownTarget.cracks[0]);
    if (input.value !== value) input.value = value;
    input.parentElement.classList.toggle("unsaved", draft !== undefined);
  }
}

/** @param {Crack} crack */
function renderFigures(crack) {
  const { words, width_decision: widthDecision, grade_decision: gradeDecision } = crack;
  const measured = [words.measured, crack.measured_grade].filter(Boolean).join(", ");
  const interval =
    ["measured", "lower_bound"].includes(crack.width_kind) &&
    widthDecision?.method !== "gauge" &&
    createElement("span", { className: "muted", title: "90% interval" }, ` ${words.interval}`);
  /** @type {[string, Content][]} */
  const figures = [
    ["Width", [createElement("b", {}, words.width), interval]],
    [
      "Decided",
      widthDecision &&
        `${WIDTH_METHODS[widthDecision.method]}: ${formatAttribution(widthDecision.attribution)}`,
    ],
    ["Grade", crack.grade],
    [
      "Overridden",
      gradeDecision && `${formatAttribution(gradeDecision.attribution)}: ${gradeDecision.reason}`,
    ],
    ["Measured", (widthDecision || gradeDecision) && measured],
    ["Left out", words.excluded && createElement("span", { className: "caution" }, words.excluded)],
    ["Typical, length", `${words.typical}, ${words.length}`],
    ["Best view", crack.best_view],
  ];
  const rows = figures.map(
    ([name, value]) => value && [createElement("dt", {}, name), createElement("dd", {}, value)],
  );
  setChildren(
    getElement("crack-title"),
    `${crack.group === "doubtful" ? "Candidate" : "Crack"} ${crack.crack_id}`,
  );
  setChildren(
    getElement("crack-status"),
    crack.review || `confidence ${crack.confidence.toFixed(2)}`,
  );
  setChildren(
    getElement("crack-figures"),
    createElement("dl", {}, rows),
    createProfileFigure(crack),
  );
  getElement("confirm-width").hidden =
    crack.group === "rejected" || Boolean(widthDecision && widthDecision.method !== "exclusion");
  getElement("reset-width").hidden = !widthDecision && !crack.excluded_stretches.length;
  const acceptButton = setChildren(
    getElement("accept"),
    ACCEPT_LABELS[crack.group],
    createKeyLabel("A"),
  );
  acceptButton.classList.toggle("good", crack.group !== "cracks" || !crack.review);
}

function renderDetail() {
  const crack = getSelectedCrack();
  const previous = shownTarget?.cracks[0];
  const isOtherCrack =
    crack?.crack_id !== previous?.crack_id || state.photo.photo_id !== shownTarget?.photoId;
  // Blurring commits the text to the crack that it was typed for.
  if (isOtherCrack) for (const action of Object.keys(FIELDS)) getInput(action).blur();
  shownTarget = crack ? bindTarget(crack) : null;
  getElement("crack-detail").hidden = !crack;
  const advice = state.photo.cracks.length
    ? ["Click a crack, or press ", createKeyLabel("↓"), " to go through them."]
    : ["Press ", createKeyLabel("D"), " to add a crack that was missed."];
  setChildren(getElement("advice"), advice).hidden = Boolean(crack);
  if (crack && crack !== previous) renderFigures(crack);
  renderFields();
}

for (const action of Object.keys(FIELDS)) {
  const input = getInput(action);
  input.oninput = () => {
    drafts.set(getDraftKey(shownTarget, action), input.value);
    renderFields();
  };
  input.onkeydown = (event) => {
    if (event.key === "Enter" && !event.isComposing) input.blur();
  };
  input.onblur = () => commitDraft(action);
}
getInput("retype").onchange = () => {
  commitDraft("retype");
  getInput("retype").blur();
};
subscribe("photo", renderDetail);
subscribe("selection", () => state.photo && renderDetail());
