// Draws one page of the rows.

import { addressWith, choices, choose } from "./address.js";
import { Age } from "./ages.js";
import { arrange, element, find, formatCount, setText } from "./dom.js";
import { PAGE_ROWS, pageCount } from "./entries.js";

/**
 * @import {Choices} from "./address.js"
 * @import {Column} from "../api/table.js"
 * @import {Entry} from "./entries.js"
 * @import {Rows} from "./rows.js"
 * @import {WindowRows} from "./window.js"
 */

/** How long a row that has changed stands out. */
const HIGHLIGHT_MS = 2000;
const LONGEST_AGE_STEP_MS = 30_000;

const scroller = find("#scroller", HTMLElement);
const headings = find("thead tr", HTMLTableRowElement);
const body = find("tbody", HTMLTableSectionElement);
const previous = find("#previous", HTMLButtonElement);
const next = find("#next", HTMLButtonElement);

/** @type {Column[]} Those that the headings and lines were made for. */
let drawnColumns = [];
/** @type {Map<string, {entry: Entry, line: HTMLTableRowElement}>} */
let drawn = new Map();
let ageTimer = 0;
/** The choices that decide which row is first. */
let drawnView = "";

/** @type {(rows: Rows | WindowRows | undefined) => void} */
export function drawTable(rows) {
  const chosen = choices();
  const { entries, first, matches } = rows?.page(chosen) ?? { entries: [], first: 0, matches: 0 };
  const page = first / PAGE_ROWS + 1;

  find("#rows", HTMLElement).hidden = !rows;
  drawHeadings(rows?.columns ?? [], chosen);
  drawLines(entries, chosen);
  advanceAges();
  const view = addressWith({ object: "", count: "" });
  if (view !== drawnView) scroller.scrollTop = 0;
  drawnView = view;

  const total = `${formatCount(rows?.size ?? 0)} ${rows?.size === 1 ? "object" : "objects"}`;
  const count = matches === rows?.size ? total : `${formatCount(matches)} of ${total}`;
  setText(find("#count", HTMLElement), rows ? count : "");
  find("#pages", HTMLElement).hidden = pageCount(matches) === 1;
  setText(find("#range", HTMLElement), `${formatCount(first + 1)}–${formatCount(first + entries.length)}`);
  previous.disabled = page === 1;
  next.disabled = page >= pageCount(matches);
  previous.onclick = () => choose({ page: page - 1 });
  next.onclick = () => choose({ page: page + 1 });
}

/**
 * Puts the focus on an object's row, or on the table if that is not on show.
 * @type {(key: string) => void}
 */
export function focusRow(key) {
  (drawn.get(key)?.line.querySelector("a") ?? scroller).focus();
}

/** @type {(columns: Column[], chosen: Choices) => void} */
function drawHeadings(columns, chosen) {
  if (JSON.stringify(columns) !== JSON.stringify(drawnColumns)) {
    drawnColumns = columns;
    drawn.clear();
    headings.replaceChildren(...columns.map(makeHeading));
  }
  const direction = chosen.descending ? "descending" : "ascending";
  for (const [n, { name }] of columns.entries()) {
    const sort = name === chosen.sort ? direction : null;
    if (headings.cells[n].ariaSort !== sort) headings.cells[n].ariaSort = sort;
  }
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

  const hadFocus = body.contains(document.activeElement);
  const lines = [...drawn.values()].map(({ line }) => line);
  arrange(body, lines);
  if (hadFocus && !body.contains(document.activeElement)) scroller.focus({ preventScroll: true });
}

/** @type {(key: string) => HTMLTableRowElement} */
function makeLine(key) {
  /** @type {(event: MouseEvent) => void} */
  const onclick = (event) => {
    // With one of these keys, the browser opens the link somewhere else.
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    choose({ object: key });
    // The panel may have been open already.
    find("#yaml", HTMLElement).focus();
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
