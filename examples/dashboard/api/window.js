// Keeps one window of a collection current, and its total.
//
// A window's events say nothing of positions or of the total. A window is small, so it is listed again instead.

import { Changes, HEARTBEAT_MS } from "./changes.js";
import { ask, totalOf, withTerms } from "./query.js";
import { hasCode, sleep } from "./request.js";
import { watchPath } from "./table.js";

/**
 * @import {Column, Row, Selection} from "./table.js"
 * @typedef {{selection: Selection, sort: string, skip: number, top: number}} Frame `sort` is that of `@sort`, or empty.
 * @typedef {{columns: Column[], rows: Row[], skip: number, total: number, version: string}} Contents
 */

/**
 * @typedef {object} WindowListener
 * @property {(contents: Contents) => void} listed
 * @property {() => void} live The rows are current, and a change would be noticed.
 * @property {() => void} waiting An answer is due.
 * @property {() => void} idle None is.
 */

const SHORTEST_PAUSE_MS = 250;

export class LiveWindow {
  #frame;
  #query;
  /** @type {Changes | undefined} */
  #changes;

  /** @param {Frame} frame */
  constructor(frame) {
    const { selection, sort, skip, top } = frame;
    const ordered = sort ? withTerms(selection, `@sort=${sort}`) : selection;
    this.#frame = frame;
    this.#query = withTerms(ordered, `@skip=${skip}`, `@top=${top}`, "@columns=*");
  }

  /** Lists again soon, though the watch has said nothing. */
  refresh() {
    this.#changes?.notice();
  }

  /**
   * Lists, and lists again after each change. It ends with its watch, as after a 410, and must then be called again.
   * @param {boolean} watchable Whether the resource has the verb.
   * @param {WindowListener} listener
   * @param {AbortSignal} signal
   * @returns {Promise<"unsupported" | "unwatched" | "closed">} Why it ended.
   */
  async follow(watchable, listener, signal) {
    listener.waiting();
    const first = await this.#list(signal);
    if (!first) return "unsupported";
    listener.listed(first);
    signal.throwIfAborted();
    if (!watchable) return "unwatched";

    const ended = new AbortController();
    const changes = new Changes(watchPath(this.#query, first.version), AbortSignal.any([signal, ended.signal]));
    this.#changes = changes;
    try {
      listener.waiting();
      if (!(await changes.accepted)) return "unwatched";
      // The longer a list takes, the less often it is asked for.
      let took = 0;
      while (!changes.closed.aborted) {
        listener.live();
        listener.idle();
        await sleep(Math.max(SHORTEST_PAUSE_MS, 2 * took), changes.closed);
        // The heartbeat also brings the total, which can change while the window does not.
        await changes.next(Math.max(HEARTBEAT_MS, 10 * took));
        changes.closed.throwIfAborted();

        listener.waiting();
        const start = performance.now();
        const contents = await this.#list(changes.closed);
        took = performance.now() - start;
        if (!contents) break;
        listener.listed(contents);
      }
    } catch (error) {
      if (error !== changes.closed.reason) throw error;
    } finally {
      ended.abort();
    }
    return "closed";
  }

  /**
   * @param {AbortSignal} signal
   * @returns {Promise<Contents | undefined>} Nothing if the resource has no queries.
   */
  async #list(signal) {
    const { selection, skip } = this.#frame;
    try {
      const table = await ask(this.#query, signal);
      const { remainingItemCount, resourceVersion: version = "" } = table.metadata;
      // Some servers ignore a selector that they do not know.
      if (remainingItemCount === undefined) return undefined;
      const rows = table.rows ?? [];
      const isPastEnd = skip > 0 && rows.length === 0;
      const total = isPastEnd ? ((await totalOf(selection, signal)) ?? 0) : skip + rows.length + remainingItemCount;
      return { columns: table.columnDefinitions ?? [], rows, skip, total, version };
    } catch (error) {
      // The fault is the user's only if the server takes a query that has none of their choices.
      const plain = { path: selection.path, labels: "" };
      if (hasCode(error, 400) && (await totalOf(plain, signal)) === undefined) return undefined;
      throw error;
    }
  }
}
