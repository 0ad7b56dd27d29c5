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

/**
 * Reports the counts, and again whenever they change, until the watch ends or is refused.
 * @type {(selection: Selection, key: string, report: (counts: Counts) => void, signal: AbortSignal) => Promise<void>}
 */
export async function followCounts(selection, key, report, signal) {
  const query = withTerms(selection, `@count=${key}`, `@top=${GROUPS}`);
  // The watch begins with the same Table, but a browser does not say why a WebSocket was refused.
  report(countsIn(await ask(query, signal)));
  const { closed } = new Changes(watchPath(query, ""), signal, (message) => {
    /** @type {{type: string, object: Table}} */
    const { type, object } = parseExactly(message);
    if (type === "ADDED" || type === "MODIFIED") report(countsIn(object));
  });
  await new Promise((resolve) => closed.addEventListener("abort", resolve));
}

/** @type {(table: Table) => Counts} */
function countsIn({ rows, metadata }) {
  const groups = (rows ?? []).map(({ cells: [value, count] }) => ({
    value: String(value ?? ""),
    count: Number(count),
  }));
  return { groups, more: metadata.remainingItemCount ?? 0 };
}
