// What the table shows of a row, which is all that is kept of it.

import { Age } from "./ages.js";

/**
 * @import {Column, Metadata, Row} from "../api/table.js"
 * @typedef {string | number | bigint | Age | null} Cell
 * @typedef {{key: string, name: string, uid?: string, version: string, cells: Cell[], changedAt: number}} Entry
 * @typedef {{entries: Entry[], first: number, matches: number}} Page `first` is how many matches come before it.
 */

export const PAGE_ROWS = 100;

/** @type {Column} The page adds it when it shows all namespaces. */
export const NAMESPACE = { name: "Namespace", type: "string", format: "", description: "" };

/** @type {(rows: number) => number} */
export function pageCount(rows) {
  return Math.max(1, Math.ceil(rows / PAGE_ROWS));
}

/** @type {(row: Row, columns: Column[], changedAt: number) => Entry} */
export function toEntry({ cells, object: { metadata } }, columns, changedAt) {
  const values = columns[0] === NAMESPACE ? [metadata.namespace, ...cells] : cells;
  return {
    key: keyOf(metadata),
    name: metadata.name,
    uid: metadata.uid,
    version: metadata.resourceVersion ?? "",
    cells: columns.map((column, n) => toCell(values[n], column, metadata)),
    changedAt,
  };
}

/** @type {(metadata: Metadata) => string} */
export function keyOf({ namespace, name }) {
  return namespace ? `${namespace}/${name}` : name;
}

/** @type {(value: unknown, column: Column, metadata: Metadata) => Cell} */
function toCell(value, { type, name }, { creationTimestamp = "" }) {
  if (value === null || value === undefined) return null;
  if (typeof value === "number" || typeof value === "bigint") return value;
  const text = String(value);
  return ((type === "date" || name === "Age") && Age.parse(text, creationTimestamp)) || text;
}
