// The evidence of the selected crack's governing width. It is fetched on selection, since a map
// can have thousands of cracks.

import { getJson } from "./api.js";
import { emitEvent, getSelectedCrack, state, subscribe } from "./state.js";

/**
 * The request for the crack that was selected last. An edit replaces the crack's object.
 * @type {{crack: Crack, evidence: Evidence | null, isPending: boolean} | null}
 */
let request = null;

/** Returns the selected crack's evidence; null while it loads, or if that failed. */
export const getEvidence = () =>
  request && request.crack === getSelectedCrack() ? request.evidence : null;

export const isEvidencePending = () => Boolean(request?.isPending);

async function loadEvidence() {
  const crack = getSelectedCrack();
  if (crack === request?.crack) return;
  request = crack ? { crack, evidence: null, isPending: true } : null;
  const ownRequest = request;
  if (!ownRequest) return;
  const path = `photos/${state.photo.photo_id}/cracks/${crack.crack_id}/evidence`;
  ownRequest.evidence = await getJson(path).catch(() => /** @type {null} */ (null));
  ownRequest.isPending = false;
  if (ownRequest === request) emitEvent("evidence");
}

subscribe("photo", loadEvidence);
subscribe("selection", loadEvidence);
