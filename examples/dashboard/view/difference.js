// The difference between two states of an object, as lines to read. There are never many, and none is long.

import { formatCount } from "./dom.js";
import { gapsBetween } from "./gaps.js";

/** @typedef {{kind: "path" | "removed" | "added" | "remark", text: string}} Line */

/** These change at every write, or never. */
const IGNORED = new Set([
  "apiVersion",
  "kind",
  "metadata.creationTimestamp",
  "metadata.generation",
  "metadata.managedFields",
  "metadata.name",
  "metadata.namespace",
  "metadata.resourceVersion",
  "metadata.uid",
]);
const MOST_LINES = 500;
/** Of one stretch of a text. */
const MOST_TEXT_LINES = 100;
const LONGEST_LINE = 300;
/** How much of a long line is shown before its first difference. */
const LEAD = 40;

/**
 * With nothing `before`, every value is an addition.
 * @type {(before: object | undefined, after: object) => Line[]}
 */
export function difference(before, after) {
  /** @type {Line[]} */
  const lines = [];
  compare("", before, after, lines);
  if (lines.length > MOST_LINES) lines.splice(MOST_LINES, Infinity, { kind: "remark", text: "and more" });
  // A slice of a string keeps the whole of it in memory, and a copy does not.
  return structuredClone(lines);
}

/** @type {(path: string, before: unknown, after: unknown, lines: Line[]) => void} */
function compare(path, before, after, lines) {
  if (before === after || lines.length > MOST_LINES || IGNORED.has(path)) return;
  // What appears or goes is named by what is in it, unless it is empty.
  const present = [before, after].filter((value) => value !== undefined);
  const hasParts =
    present.length === 2 || present.some((value) => value instanceof Object && Object.keys(value).length);
  if (hasParts && present.every(isMap)) {
    compareMaps(path, Object(before), Object(after), lines);
  } else if (hasParts && present.every(Array.isArray)) {
    compareLists(path, Array.isArray(before) ? before : [], Array.isArray(after) ? after : [], lines);
  } else if (present.every((value) => typeof value === "string") && present.some((text) => text.includes("\n"))) {
    compareTexts(path, linesOf(before), linesOf(after), lines);
  } else {
    const [removed, added] = [before, after].map((value) => (value === undefined ? [] : [spell(value)]));
    report(path, removed, added, lines);
  }
}

/** @type {(path: string, before: object, after: object, lines: Line[]) => void} */
function compareMaps(path, before, after, lines) {
  const [old, now] = [before, after].map((map) => new Map(Object.entries(map)));
  for (const key of [...new Set([...old.keys(), ...now.keys()])].sort()) {
    const step = /^[\p{L}\p{N}_-]+$/u.test(key) ? `${path && "."}${key}` : `[${key}]`;
    compare(path + step, old.get(key), now.get(key), lines);
  }
}

/**
 * An item that has only moved up or down is no difference. One that has gone is named by the index that it had.
 * @type {(path: string, before: unknown[], after: unknown[], lines: Line[]) => void}
 */
function compareLists(path, before, after, lines) {
  for (const { start, end } of gapsBetween(before.map(spell), after.map(spell))) {
    for (let [i, j] = start; i < end[0] || j < end[1]; i++, j++) {
      const [old, now] = [i < end[0] ? before[i] : undefined, j < end[1] ? after[j] : undefined];
      compare(`${path}[${now === undefined ? i : j}]`, old, now, lines);
    }
  }
}

/** @type {(path: string, before: string[], after: string[], lines: Line[]) => void} */
function compareTexts(path, before, after, lines) {
  for (const { start, end } of gapsBetween(before, after)) {
    report(`${path}, line ${start[1] + 1}`, before.slice(start[0], end[0]), after.slice(start[1], end[1]), lines);
  }
}

/** @type {(path: string, removed: string[], added: string[], lines: Line[]) => void} */
function report(path, removed, added, lines) {
  /** @type {(kind: Line["kind"], texts: string[], others: string[]) => void} */
  const list = (kind, texts, others) => {
    for (const [n, text] of texts.slice(0, MOST_TEXT_LINES).entries())
      lines.push({ kind, text: clip(text, others[n]) });
    const rest = texts.length - MOST_TEXT_LINES;
    if (rest > 0) lines.push({ kind: "remark", text: `and ${formatCount(rest)} more ${rest > 1 ? "lines" : "line"}` });
  };
  lines.push({ kind: "path", text: clip(path) });
  list("removed", removed, added);
  list("added", added, removed);
}

/**
 * Of a long text, the part where it first differs from `other`.
 * @type {(text: string, other?: string) => string}
 */
function clip(text, other = "") {
  if (text.length <= LONGEST_LINE) return text;
  let same = 0;
  while (same < text.length && text[same] === other[same]) same++;
  const start = Math.max(0, same - LEAD);
  const end = start + LONGEST_LINE;
  return `${start ? "…" : ""}${text.slice(start, end)}${end < text.length ? "…" : ""}`.toWellFormed();
}

/** @type {(value: unknown) => boolean} */
function isMap(value) {
  return value instanceof Object && !Array.isArray(value);
}

/** @type {(text: unknown) => string[]} */
function linesOf(text) {
  return typeof text === "string" ? text.split("\n") : [];
}

/**
 * As JSON, which `JSON.stringify` does not give for a `bigint`.
 * @type {(value: unknown) => string}
 */
function spell(value) {
  if (Array.isArray(value)) return `[${value.map(spell).join(", ")}]`;
  if (!(value instanceof Object)) return typeof value === "string" ? JSON.stringify(value) : String(value);
  const members = Object.entries(value).map(([key, member]) => `${spell(key)}: ${spell(member)}`);
  return `{${members.join(", ")}}`;
}
