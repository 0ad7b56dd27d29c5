// Every row of a collection that has no queries, in order.

import { Age } from "./ages.js";
import { keyOf, NAMESPACE, PAGE_ROWS, pageCount, toEntry } from "./entries.js";

/**
 * @import {Column, Row} from "../api/table.js"
 * @import {Choices} from "./address.js"
 * @import {Cell, Entry, Page} from "./entries.js"
 */

/** It puts `9Gi` before `10Gi`. */
const COLLATOR = new Intl.Collator("en", { numeric: true });

export class Rows {
  /** @type {Map<string, Entry>} */
  #byKey = new Map();
  /** @type {Entry[] | undefined} Made when it is first needed, and then kept in order. */
  #sorted;
  #order = { column: -1, descending: false };

  /**
   * @param {Column[]} columns
   * @param {boolean} withNamespace Whether to add a first column for it.
   */
  constructor(columns, withNamespace) {
    this.columns = withNamespace ? [NAMESPACE, ...columns] : columns;
  }

  get size() {
    return this.#byKey.size;
  }

  /** @param {string} key */
  get(key) {
    return this.#byKey.get(key);
  }

  /** @param {Row[]} rows A page of a list. */
  addAll(rows) {
    for (const row of rows) {
      const entry = toEntry(row, this.columns, 0);
      this.#byKey.set(entry.key, entry);
    }
    this.#sorted = undefined;
  }

  /** @param {Row} row */
  put(row) {
    this.remove(row);
    const entry = toEntry(row, this.columns, Date.now());
    this.#byKey.set(entry.key, entry);
    this.#sorted?.splice(this.#placeOf(entry), 0, entry);
  }

  /** @param {Row} row */
  remove(row) {
    const entry = this.#byKey.get(keyOf(row.object.metadata));
    if (!entry) return;
    this.#byKey.delete(entry.key);
    this.#sorted?.splice(this.#placeOf(entry), 1);
  }

  /**
   * The chosen page, or else the last.
   * @param {Choices} chosen
   * @returns {Page}
   */
  page(chosen) {
    const selected = this.#select(chosen);
    const first = (Math.min(chosen.page, pageCount(selected.length)) - 1) * PAGE_ROWS;
    return { entries: selected.slice(first, first + PAGE_ROWS), first, matches: selected.length };
  }

  /**
   * The rows whose name contains `search`. With no column of that name, they are by namespace and name.
   * @param {{search: string, sort: string, descending: boolean}} choices
   * @returns {readonly Entry[]}
   */
  #select({ search, sort, descending }) {
    const column = this.columns.findIndex(({ name }) => name === sort);
    if (!this.#sorted || column !== this.#order.column || descending !== this.#order.descending) {
      this.#order = { column, descending };
      this.#sorted = [...this.#byKey.values()].sort(this.#compare);
    }
    const wanted = search.toLowerCase();
    return wanted ? this.#sorted.filter(({ name }) => name.toLowerCase().includes(wanted)) : this.#sorted;
  }

  /** @type {(a: Entry, b: Entry) => number} */
  #compare = (a, b) => {
    const { column, descending } = this.#order;
    const byCell = column < 0 ? 0 : compareCells(a.cells[column], b.cells[column]);
    return (descending ? -byCell : byCell) || compare(a.key, b.key);
  };

  /** @param {Entry} entry Where it is among the sorted rows, or belongs. */
  #placeOf(entry) {
    const sorted = this.#sorted ?? [];
    let low = 0;
    let high = sorted.length;
    while (low < high) {
      const middle = Math.floor((low + high) / 2);
      if (this.#compare(sorted[middle], entry) < 0) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}

/**
 * Empty cells come first, then numbers and ages, then text.
 * @type {(a: Cell, b: Cell) => number}
 */
function compareCells(a, b) {
  if (a === null || b === null) return Number(a !== null) - Number(b !== null);
  if (typeof a === "string") return typeof b === "string" ? COLLATOR.compare(a, b) : 1;
  if (typeof b === "string") return -1;
  return compare(a instanceof Age ? -a.start : a, b instanceof Age ? -b.start : b);
}

/** @type {<T extends string | number | bigint>(a: T, b: T) => number} */
function compare(a, b) {
  return a < b ? -1 : Number(a > b);
}
