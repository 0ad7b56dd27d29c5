// A collection as a Table: its pages, and its events.

import { get, parseExactly, StatusError } from "./request.js";

/**
 * @import {Status} from "./request.js"
 * @typedef {{name: string, type: string, format: string, description: string}} Column
 * @typedef {{name: string, namespace?: string, uid?: string, resourceVersion?: string, creationTimestamp?: string}} Metadata
 * @typedef {{cells: unknown[], object: {metadata: Metadata}}} Row
 * @typedef {{resourceVersion?: string, continue?: string, remainingItemCount?: number}} ListMetadata
 * @typedef {{columnDefinitions?: Column[] | null, rows?: Row[] | null, metadata: ListMetadata}} Table
 * @typedef {{type: "ADDED" | "MODIFIED" | "DELETED" | "BOOKMARK", object: Table}} TableEvent
 * @typedef {{path: string, labels: string, fields?: string[]}} Selection A collection, and selectors that may be empty.
 */

const TABLE = "application/json;g=meta.k8s.io;v=v1;as=Table";
const PAGE_ROWS = "2000";

/** @type {(selection: Selection, parameters: Record<string, string>) => string} */
function withQuery({ path, labels, fields }, parameters) {
  const query = new URLSearchParams(parameters);
  if (labels) query.set("labelSelector", labels);
  if (fields?.length) query.set("fieldSelector", fields.join(","));
  return `${path}?${query}`;
}

/** @type {(selection: Selection, resourceVersion: string, parameters?: Record<string, string>) => string} */
export function watchPath(selection, resourceVersion, parameters = {}) {
  return withQuery(selection, { watch: "true", resourceVersion, ...parameters });
}

/** @type {(selection: Selection, signal: AbortSignal, parameters?: Record<string, string>) => Promise<Table>} */
export async function list(selection, signal, parameters = {}) {
  const text = await (await get(withQuery(selection, parameters), TABLE, signal)).text();
  signal.throwIfAborted();
  return parseExactly(text);
}

/** @type {(selection: Selection, signal: AbortSignal) => AsyncIterable<Table>} */
export async function* pages(selection, signal) {
  /** @type {Record<string, string>} */
  const parameters = { limit: PAGE_ROWS };
  do {
    const page = await list(selection, signal, parameters);
    yield page;
    parameters.continue = page.metadata.continue ?? "";
  } while (parameters.continue);
}

/**
 * The events after a version. The watch lasts for one second, and then leaves its connection to other tabs.
 * @type {(selection: Selection, resourceVersion: string, signal: AbortSignal) => AsyncIterable<TableEvent>}
 */
export async function* events(selection, resourceVersion, signal) {
  const path = watchPath(selection, resourceVersion, { allowWatchBookmarks: "true", timeoutSeconds: "1" });
  const { body } = await get(path, TABLE, signal);
  if (!body) return;

  // One event to a line. A chunk may end anywhere, even within a character.
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let partial = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (partial + chunk.value).split("\n");
    partial = lines.pop() ?? "";
    for (const line of lines) {
      /** @type {TableEvent | {type: "ERROR", object: Status}} */
      const event = parseExactly(line);
      if (event.type === "ERROR") throw new StatusError(event.object);
      signal.throwIfAborted();
      yield event;
    }
  }
}
