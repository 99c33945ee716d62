// The application state, and the events that announce its changes.

export const state = {
  /** @type {Survey} */
  survey: null,
  /** @type {Photo} */
  photo: null,
  /** @type {number} */
  selectedCrackId: null,
  /** Counts selections, so that a finished command can tell whether the user has moved on. */
  selectionVersion: 0,
  isOverlayVisible: true,
  /** Whether a click in the list of photos selects its row, and does not open it. */
  isSelectingRows: false,
  isConnected: true,
  /** Why only the overview of the photo can be shown, if so. */
  tileError: "",
  /** The progress of an upload, as text; empty if there is none. */
  uploadStatus: "",
};

/**
 * "photo-opened" precedes "photo" when another photo is shown. "photo-replaced" means that a run
 * has given the photo a new id. "status" covers the queue, the connection, tiles and uploads.
 * @typedef {"survey" | "photo-opened" | "photo-closed" | "photo" | "photo-replaced" | "selection" | "evidence" | "row-selection" | "status" | "tool"} EventName
 */
const events = new EventTarget();

/** @type {(name: EventName, listener: () => unknown) => void} */
export const subscribe = (name, listener) => events.addEventListener(name, listener);

/** @type {(name: EventName) => void} */
export const emitEvent = (name) => {
  events.dispatchEvent(new Event(name));
};

/** @type {(crackId: number) => Crack | undefined} */
export const findCrack = (crackId) =>
  state.photo?.cracks.find((crack) => crack.crack_id === crackId);

export const getSelectedCrack = () => findCrack(state.selectedCrackId);

/** @param {number | null | undefined} crackId */
export function selectCrack(crackId) {
  state.selectedCrackId = crackId ?? null;
  state.selectionVersion += 1;
  emitEvent("selection");
}

/** @param {Survey} survey */
export function setSurvey(survey) {
  state.survey = survey;
  emitEvent("survey");
}

/** @param {Photo} photo */
export function setPhoto(photo) {
  const isOtherPhoto = photo.photo_id !== state.photo?.photo_id;
  state.photo = photo;
  if (isOtherPhoto || !getSelectedCrack()) state.selectedCrackId = null;
  if (isOtherPhoto) emitEvent("photo-opened");
  emitEvent("photo");
}

/** For a survey whose last photo was removed. */
export function closePhoto() {
  Object.assign(state, { photo: null, selectedCrackId: null });
  emitEvent("photo-closed");
}
