const dialog = document.querySelector("dialog");
const getInput = (/** @type {string} */ id) =>
  /** @type {HTMLInputElement} */ (document.getElementById(id));

/** Highlights one crack in its overview and its table. */
function selectCrack(/** @type {string} */ key) {
  for (const part of document.querySelectorAll(".chosen")) part.classList.remove("chosen");
  const row = document.getElementById(`c${key}`);
  if (!row) return;
  const photo = row.closest("section");
  for (const part of photo.querySelectorAll(`[data-crack="${key}"]`)) part.classList.add("chosen");
  const details = row.closest("details");
  if (details) details.open = true;
  return photo;
}

function followLink() {
  const key = location.hash.match(/^#c(\d+-\d+)$/)?.[1];
  const photo = key && selectCrack(key);
  if (photo && !photo.querySelector("details tr.chosen")) {
    requestAnimationFrame(() => photo.scrollIntoView());
  }
}

addEventListener("hashchange", followLink);
addEventListener("load", followLink);

addEventListener("click", (event) => {
  const target = /** @type {Element} */ (event.target);
  const row = target.closest("tr[data-crack]");
  const view = target.closest(".view");
  if (dialog.open) {
    dialog.close();
  } else if (row && !view) {
    selectCrack(row.classList.contains("chosen") ? "" : row.getAttribute("data-crack"));
  } else if (view && !target.closest("a")) {
    dialog.replaceChildren(view.cloneNode(true));
    dialog.showModal();
    const { left, width } = view.getBoundingClientRect();
    dialog.scrollLeft =
      ((event.clientX - left) / width) * dialog.scrollWidth - dialog.clientWidth / 2;
  }
});

addEventListener("keydown", (event) => {
  const id = { h: "overlay", d: "doubtful" }[event.key.toLowerCase()];
  const isTyping = /** @type {Element} */ (event.target).matches("#search, select");
  if (id && !isTyping && !event.ctrlKey && !event.metaKey && !event.altKey) {
    const checkbox = getInput(id);
    checkbox.checked = !checkbox.checked;
  }
});

const MAX_NARROW_COLUMNS = 3;

// A narrow screen shows each row of a wide table as a card, whose cells need their heading.
function labelCells() {
  for (const table of document.querySelectorAll("table")) {
    const headings = [...table.querySelector("tr").cells].map((cell) => cell.textContent);
    if (headings.length <= MAX_NARROW_COLUMNS) continue;
    for (const cell of table.querySelectorAll("td")) {
      cell.dataset.heading = headings[cell.cellIndex];
      cell.classList.toggle("blank", cell.textContent === "\u2013");
    }
  }
}

const narrowScreen = matchMedia("(max-width: 900px)");
if (narrowScreen.matches) labelCells();
else narrowScreen.addEventListener("change", labelCells, { once: true });

// Equal for the NFC and NFD forms of a name, with or without case and accents.
function normalizeForSearch(/** @type {string} */ text) {
  return text.toUpperCase().normalize("NFKD").replace(/\p{M}/gu, "").trim();
}

const photoList = /** @type {HTMLTableSectionElement} */ (
  document.querySelector("#photo-list tbody")
);
const getPhotoSection = (/** @type {HTMLElement} */ row) =>
  document.getElementById(`p${row.dataset.id}`);

document.getElementById("search")?.addEventListener("input", () => {
  const query = normalizeForSearch(getInput("search").value);
  const rows = [...photoList.rows];
  for (const row of rows) {
    const names = `${row.cells[0].textContent} ${row.cells[1].textContent}`;
    const isMatch = normalizeForSearch(names).includes(query);
    for (const element of [row, getPhotoSection(row)])
      element.classList.toggle("filtered", !isMatch);
  }
  const matchCount = rows.filter((row) => !row.matches(".filtered")).length;
  const message = matchCount ? `${matchCount} of ${rows.length}` : "No name matches.";
  document.getElementById("match-count").textContent = query ? message : "";
});

// Photos are numbered in the natural order of their names.
document.getElementById("order")?.addEventListener("change", () => {
  const key = getInput("order").value;
  const nextHeading = document.getElementById("method");
  for (const row of [...photoList.rows].sort(
    (a, b) => Number(a.dataset[key]) - Number(b.dataset[key]),
  )) {
    photoList.append(row);
    nextHeading.before(getPhotoSection(row));
  }
});

addEventListener("beforeprint", () => {
  for (const image of document.images) image.loading = "eager";
});
