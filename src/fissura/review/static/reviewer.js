// The reviewer's name, which every edit records.

import { showDialog } from "./dialog.js";
import { createElement, createField } from "./dom.js";
import { emitEvent, state } from "./state.js";

const STORAGE_KEY = "fissura-reviewer";

/** The name entered in this browser, or else the survey's inspector. It may be empty. */
export const getReviewer = () =>
  localStorage.getItem(STORAGE_KEY) || state.survey?.details.inspector || "";

export async function showReviewerDialog() {
  const input = createElement("input", {
    name: "reviewer",
    value: getReviewer(),
    required: true,
    maxLength: 200,
    pattern: ".*\\S.*",
  });
  const about = createElement(
    "p",
    { className: "muted" },
    "Reports show who made each decision, and when.",
  );
  const fields = await showDialog("Who is reviewing?", [createField("Your name", input), about]);
  if (!fields) return;
  localStorage.setItem(STORAGE_KEY, fields.reviewer.trim());
  emitEvent("status");
}

/** Returns the reviewer's name, asking for it if it is unknown. Throws if none is given. */
export async function requireReviewer() {
  if (!getReviewer()) await showReviewerDialog();
  if (!getReviewer()) throw new Error("A decision needs the reviewer's name.");
  return getReviewer();
}

/** @param {Attribution} attribution */
export function formatAttribution({ reviewer, decided_at: decidedAt }) {
  return [reviewer, decidedAt.slice(0, "2000-01-01".length)].filter(Boolean).join(", ");
}
