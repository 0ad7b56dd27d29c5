// Draws one page of the rows.

import { addressWith, choices, choose } from "./address.js";
import { Age } from "./ages.js";
import { element, find, formatCount, setText } from "./dom.js";

/**
 * @import {Choices} from "./address.js"
 * @import {Column} from "../api/table.js"
 * @import {Entry, Rows} from "./rows.js"
 */

const PAGE_ROWS = 100;
/** How long a row that has changed stands out. */
const HIGHLIGHT_MS = 2000;
const LONGEST_AGE_STEP_MS = 30_000;

const headings = find("thead tr", HTMLTableRowElement);
const body = find("tbody", HTMLTableSectionElement);
const previous = find("#previous", HTMLButtonElement);
const next = find("#next", HTMLButtonElement);

/** @type {Column[]} Those that the headings and lines were made for. */
let drawnColumns = [];
/** @type {Map<string, {entry: Entry, line: HTMLTableRowElement}>} */
let drawn = new Map();
let ageTimer = 0;

/** @type {(rows: Rows | undefined) => void} */
export function drawTable(rows) {
  const chosen = choices();
  const selected = rows?.select(chosen) ?? [];
  const pageCount = Math.max(1, Math.ceil(selected.length / PAGE_ROWS));
  const page = Math.min(chosen.page, pageCount);
  const first = (page - 1) * PAGE_ROWS;
  const entries = selected.slice(first, first + PAGE_ROWS);

  find("#rows", HTMLElement).hidden = !rows;
  drawHeadings(rows?.columns ?? [], chosen);
  drawLines(entries, chosen);
  advanceAges();

  const total = `${formatCount(rows?.size ?? 0)} ${rows?.size === 1 ? "object" : "objects"}`;
  const count = chosen.search ? `${formatCount(selected.length)} of ${total}` : total;
  setText(find("#count", HTMLElement), rows ? count : "");
  find("#pages", HTMLElement).hidden = pageCount === 1;
  setText(find("#range", HTMLElement), `${formatCount(first + 1)}–${formatCount(first + entries.length)}`);
  previous.disabled = page === 1;
  next.disabled = page === pageCount;
  previous.onclick = () => turnTo(page - 1);
  next.onclick = () => turnTo(page + 1);
}

/** @type {(page: number) => void} */
function turnTo(page) {
  choose({ page });
  find("#scroller", HTMLElement).scrollTop = 0;
}

/** @type {(columns: Column[], chosen: Choices) => void} */
function drawHeadings(columns, chosen) {
  if (JSON.stringify(columns) !== JSON.stringify(drawnColumns)) {
    drawnColumns = columns;
    drawn.clear();
    headings.replaceChildren(...columns.map(makeHeading));
  }
  const direction = chosen.descending ? "descending" : "ascending";
  for (const [n, { name }] of columns.entries()) headings.cells[n].ariaSort = name === chosen.sort ? direction : null;
}

/** @type {(column: Column) => HTMLElement} */
function makeHeading({ name, description }) {
  const onclick = () => {
    const { sort, descending } = choices();
    choose({ sort: name, descending: sort === name && !descending, page: 1 });
  };
  return element("th", { scope: "col", title: description }, element("button", { type: "button", onclick }, name));
}

/**
 * A line that is still wanted stays in place, so that focus and selected text survive.
 * @type {(entries: Entry[], chosen: Choices) => void}
 */
function drawLines(entries, chosen) {
  const earlier = drawn;
  drawn = new Map();
  for (const entry of entries) {
    const kept = earlier.get(entry.key);
    const line = kept?.line ?? makeLine(entry.key);
    if (kept?.entry !== entry) fillLine(line, entry);
    line.ariaCurrent = entry.key === chosen.object ? "true" : null;
    const link = line.querySelector("a");
    const address = addressWith({ object: entry.key });
    if (link && link.getAttribute("href") !== address) link.href = address;
    drawn.set(entry.key, { entry, line });
  }

  const lines = new Set([...drawn.values()].map(({ line }) => line));
  for (const line of [...body.rows]) if (!lines.has(line)) line.remove();
  let following = body.firstChild;
  for (const line of lines) {
    if (line === following) following = line.nextSibling;
    else body.insertBefore(line, following);
  }
}

/** @type {(key: string) => HTMLTableRowElement} */
function makeLine(key) {
  /** @type {(event: MouseEvent) => void} */
  const onclick = (event) => {
    // With one of these keys, the browser opens the link somewhere else.
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    choose({ object: key });
  };
  const nameAt = drawnColumns.findIndex(({ format, name }) => format === "name" || name === "Name");
  const cells = drawnColumns.map((_, n) =>
    n === Math.max(nameAt, 0) ? element("th", { scope: "row" }, element("a", { onclick })) : element("td"),
  );
  return element("tr", {}, ...cells);
}

/** @type {(line: HTMLTableRowElement, entry: Entry) => void} */
function fillLine(line, { cells, changedAt }) {
  for (const [n, cell] of cells.entries())
    setText(line.cells[n].firstElementChild ?? line.cells[n], String(cell ?? ""));
  if (Date.now() - changedAt < HIGHLIGHT_MS && !matchMedia("(prefers-reduced-motion)").matches) {
    line.animate([{ background: "var(--highlight)", offset: 0 }], HIGHLIGHT_MS);
  }
}

/** Rewrites the ages that are on show, and comes back only when one of them can have changed. */
function advanceAges() {
  clearTimeout(ageTimer);
  let step = Number.POSITIVE_INFINITY;
  for (const { entry, line } of drawn.values()) {
    for (const [n, cell] of entry.cells.entries()) {
      if (!(cell instanceof Age)) continue;
      setText(line.cells[n], String(cell));
      step = Math.min(step, cell.step(), LONGEST_AGE_STEP_MS);
    }
  }
  if (Number.isFinite(step) && !document.hidden) ageTimer = setTimeout(advanceAges, step);
}
