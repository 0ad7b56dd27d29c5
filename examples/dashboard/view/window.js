// The one page of rows that the server has chosen and sorted.

import { Age } from "./ages.js";
import { NAMESPACE, toEntry } from "./entries.js";

/**
 * @import {Column} from "../api/table.js"
 * @import {Contents} from "../api/window.js"
 * @import {Entry, Page} from "./entries.js"
 */

export class WindowRows {
  /** @type {Column[]} */
  columns = [];
  /** Of all pages. */
  size = 0;
  /** @type {Map<string, Entry> | undefined} In order. */
  #byKey;
  #first = 0;
  #withNamespace;

  /** @param {boolean} withNamespace Whether to add a first column for it. */
  constructor(withNamespace) {
    this.#withNamespace = withNamespace;
  }

  /** @param {string} key */
  get(key) {
    return this.#byKey?.get(key);
  }

  /** @param {Contents} contents */
  replace({ columns, rows, skip, total }) {
    this.columns = this.#withNamespace ? [NAMESPACE, ...columns] : columns;
    this.size = total;
    this.#first = skip;
    const changedAt = this.#byKey ? Date.now() : 0;
    const entries = rows.map((row) => {
      const entry = toEntry(row, this.columns, changedAt);
      const earlier = this.get(entry.key);
      return earlier && isSame(earlier, entry) ? earlier : entry;
    });
    this.#byKey = new Map(entries.map((entry) => [entry.key, entry]));
  }

  /** @returns {Page} */
  page() {
    return { entries: [...(this.#byKey?.values() ?? [])], first: this.#first, matches: this.size };
  }
}

/** @type {(a: Entry, b: Entry) => boolean} */
function isSame(a, b) {
  return a.version === b.version && b.cells.every((cell, n) => cell instanceof Age || cell === a.cells[n]);
}
