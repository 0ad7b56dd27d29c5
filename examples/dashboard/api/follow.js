// Keeps a copy of a whole collection current, for as long as it can be sure of it. It needs no queries.
//
// A page cannot set `Accept` on a WebSocket, so its events are not Tables. They only say that there is something to fetch.

import { Changes, HEARTBEAT_MS } from "./changes.js";
import { hasCode } from "./request.js";
import { events, pages, watchPath } from "./table.js";

/** @import {Column, Row, Selection} from "./table.js" */

/**
 * @typedef {object} Listener
 * @property {(columns: Column[], rows: Row[]) => void} page One more page of the list.
 * @property {() => void} listed That was the last page.
 * @property {(row: Row) => void} put
 * @property {(row: Row) => void} remove
 * @property {() => void} live The rows are current, and a change would be noticed.
 * @property {() => void} waiting An answer is due.
 * @property {() => void} idle None is.
 */

/**
 * Lists, and then follows the changes. The caller must list again once this ends, however it does.
 *
 * It never resumes after losing the server. One that has restarted may have other columns or another database, and
 * might take the old resourceVersion for one of its own.
 *
 * @param {Selection} selection
 * @param {boolean} watchable Whether the resource has the verb.
 * @param {Listener} listener
 * @param {AbortSignal} signal
 * @returns {Promise<"unwatched" | "outdated" | "closed">} Why it ended.
 */
export async function follow(selection, watchable, listener, signal) {
  const ended = new AbortController();
  const running = AbortSignal.any([signal, ended.signal]);
  /** @type {Changes | undefined} */
  let changes;
  /** @type {Column[]} */
  let columns = [];
  let version = "";
  try {
    listener.waiting();
    for await (const page of pages(selection, running)) {
      columns = page.columnDefinitions ?? columns;
      version = page.metadata.resourceVersion ?? "";
      // Opened at the first page, so that a restart between two pages is noticed too.
      if (watchable) changes ??= new Changes(watchPath(selection, version), running);
      listener.page(columns, page.rows ?? []);
      listener.waiting();
    }
    listener.listed();
    if (!changes || !(await changes.accepted)) return "unwatched";
    return await applyChanges({ selection, columns, version, changes }, listener);
  } catch (error) {
    if (hasCode(error, 410)) return "outdated";
    if (changes?.closed.aborted && error === changes.closed.reason) return "closed";
    throw error;
  } finally {
    ended.abort();
  }
}

/**
 * @param {{selection: Selection, columns: Column[], version: string, changes: Changes}} listed
 * @param {Listener} listener
 * @returns {Promise<"outdated" | "closed">}
 */
async function applyChanges({ selection, columns, version, changes }, listener) {
  // After a watch that brought something, more may be on its way.
  let busy = false;
  while (!changes.closed.aborted) {
    listener.live();
    listener.idle();
    if (!busy) await changes.next(HEARTBEAT_MS);
    busy = false;

    listener.waiting();
    for await (const { type, object } of events(selection, version, changes.closed)) {
      listener.waiting();
      version = object.metadata.resourceVersion || version;
      // A bookmark has a row too, but no object is behind it.
      if (type === "BOOKMARK") continue;
      // The first event of each watch has the columns. Another replica's may differ.
      const sent = object.columnDefinitions;
      if (sent?.length && JSON.stringify(sent) !== JSON.stringify(columns)) return "outdated";
      for (const row of object.rows ?? []) {
        if (type === "DELETED") listener.remove(row);
        else listener.put(row);
      }
      busy = true;
    }
  }
  return "closed";
}
