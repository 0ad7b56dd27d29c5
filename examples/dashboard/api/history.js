// An object's history, from the newest revision back.

import { objectPath } from "./discovery.js";
import { get, parseExactly } from "./request.js";

/**
 * @import {Resource} from "./discovery.js"
 * @typedef {{metadata: {resourceVersion: string, uid?: string}}} State
 * @typedef {{verb: string, user: string, time: string, subresource?: string, object: State}} Revision
 * @typedef {{revision: Revision, before?: State}} Change `before` may be of an earlier object with the same name.
 */

/** What follows the old name in that of a deleted object. */
const DELETED_SUFFIX = /-[0-9a-f]{13}$/;
const PAGE_REVISIONS = 20;
/** Each revision has the whole object, so a page has fewer of a large one. */
const PAGE_BYTES = 4_000_000;
/** Until the size is known. That is enough to find one new change, and the one before it. */
const FIRST_PAGE_REVISIONS = 3;

export class HistoryReader {
  isAtEnd = false;
  #path;
  #token = "";
  #limit = FIRST_PAGE_REVISIONS;
  /** @type {Revision[]} The last that was read, since the state before it is on the next page. */
  #held = [];

  /**
   * @param {Resource} resource
   * @param {string} key `NAMESPACE/NAME` or `NAME`. A deleted object has the history of its old name.
   */
  constructor(resource, key) {
    const original = resource.isDeleted ? key.replace(DELETED_SUFFIX, "") : key;
    this.#path = `${objectPath({ ...resource, name: resource.historyAt }, original)}/history`;
  }

  /**
   * The next changes. After a failure, it can be called again.
   * @param {AbortSignal} signal
   * @returns {Promise<Change[]>}
   */
  async read(signal) {
    const query = new URLSearchParams({ limit: String(this.#limit) });
    if (this.#token) query.set("continue", this.#token);
    const text = await (await get(`${this.#path}?${query}`, "application/json", signal)).text();
    signal.throwIfAborted();
    /** @type {{items: Revision[], metadata: {continue?: string}}} */
    const { items, metadata } = parseExactly(text);

    const revisions = [...this.#held, ...items];
    this.#token = metadata.continue ?? "";
    this.#limit = Math.max(1, Math.min(PAGE_REVISIONS, Math.floor((PAGE_BYTES * items.length) / text.length)));
    this.isAtEnd = !this.#token;
    this.#held = revisions.slice(-1);
    const changes = revisions.map((revision, n) => ({ revision, before: revisions[n + 1]?.object }));
    return this.isAtEnd ? changes : changes.slice(0, -1);
  }
}
