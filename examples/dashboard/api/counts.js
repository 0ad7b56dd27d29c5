// Keeps the counts by one key current.

import { Changes } from "./changes.js";
import { ask, withTerms } from "./query.js";
import { parseExactly } from "./request.js";
import { watchPath } from "./table.js";

/**
 * @import {Selection, Table} from "./table.js"
 * @typedef {{groups: {value: string, count: number}[], more: number}} Counts The largest, and how many others there are.
 */

const GROUPS = 20;

/** @type {(selection: Selection, key: string, signal: AbortSignal) => Promise<Counts>} */
export async function readCounts(selection, key, signal) {
  return countsIn(await ask(queryOf(selection, key), signal));
}

/**
 * Reports the counts, and again whenever they change, until the watch ends or is refused.
 * @type {(selection: Selection, key: string, report: (counts: Counts) => void, signal: AbortSignal) => Promise<void>}
 */
export async function followCounts(selection, key, report, signal) {
  // The watch begins with the same Table, but a browser does not say why a WebSocket was refused.
  report(await readCounts(selection, key, signal));
  const { closed } = new Changes(watchPath(queryOf(selection, key), ""), signal, (message) => {
    /** @type {{type: string, object: Table}} */
    const { type, object } = parseExactly(message);
    if (type === "ADDED" || type === "MODIFIED") report(countsIn(object));
  });
  await new Promise((resolve) => closed.addEventListener("abort", resolve));
}

/** @type {(selection: Selection, key: string) => Selection} */
function queryOf(selection, key) {
  return withTerms(selection, `@count=${key}`, `@top=${GROUPS}`);
}

/** @type {(table: Table) => Counts} */
function countsIn({ rows, metadata }) {
  const groups = (rows ?? []).map(({ cells: [value, count] }) => ({
    value: String(value ?? ""),
    count: Number(count),
  }));
  return { groups, more: metadata.remainingItemCount ?? 0 };
}
