// Queries, which are terms of a field selector that only kube-delegate knows.

import { hasCode, StatusError, sleep } from "./request.js";
import { list } from "./table.js";

/**
 * @import {Selection, Table} from "./table.js"
 * @typedef {`${string}=${string}`} Term A key, an operator, and a value that is not escaped: `Size>=5`.
 */

/** @type {(key: string, operator: string, value: string) => Term} */
export function term(key, operator, value) {
  // A space keeps the end of such a key from being read as the start of the operator.
  const gap = /[<>~|!]$/.test(key) ? " " : "";
  return /** @type {Term} */ (`${key}${gap}${operator}${value}`);
}

/**
 * Adds terms to a selection. Whatever follows a term's first `=` is taken as text.
 * @type {(selection: Selection, ...terms: Term[]) => Selection}
 */
export function withTerms(selection, ...terms) {
  const escaped = terms.map((term) => {
    const valueAt = term.indexOf("=") + 1;
    return term.slice(0, valueAt) + term.slice(valueAt).replace(/[,=\\]/g, "\\$&");
  });
  return { ...selection, fields: [...(selection.fields ?? []), ...escaped] };
}

/**
 * The first query of a large resource gets 429 until the server has read it, so this asks again.
 * @type {(query: Selection, signal: AbortSignal) => Promise<Table>}
 */
export async function ask(query, signal) {
  for (;;) {
    try {
      return await list(query, signal);
    } catch (error) {
      if (!(error instanceof StatusError && error.code === 429)) throw error;
      await sleep(error.retryAfterMs, signal);
    }
  }
}

/**
 * How many objects are selected, or nothing if the resource has no queries.
 * @type {(selection: Selection, signal: AbortSignal) => Promise<number | undefined>}
 */
export async function totalOf(selection, signal) {
  try {
    return (await ask(withTerms(selection, "@top=0"), signal)).metadata.remainingItemCount;
  } catch (error) {
    if (hasCode(error, 400)) return undefined;
    throw error;
  }
}
