// Every row of a collection, in order. Only what the table shows is kept of each.

import { Age } from "./ages.js";

/**
 * @import {Column, Metadata, Row} from "../api/table.js"
 * @typedef {string | number | bigint | Age | null} Cell
 * @typedef {{key: string, name: string, version: string, cells: Cell[], changedAt: number}} Entry
 */

/** @type {Column} */
const NAMESPACE = { name: "Namespace", type: "string", format: "", description: "" };
/** It puts `9Gi` before `10Gi`. */
const COLLATOR = new Intl.Collator("en", { numeric: true });

export class Rows {
  /** @type {Map<string, Entry>} */
  #byKey = new Map();
  /** @type {Entry[] | undefined} Made when it is first needed, and then kept in order. */
  #sorted;
  #order = { column: -1, descending: false };
  #withNamespace;

  /**
   * @param {Column[]} columns
   * @param {boolean} withNamespace Whether to add a first column for it.
   */
  constructor(columns, withNamespace) {
    this.#withNamespace = withNamespace;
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
      const entry = this.#entry(row, 0);
      this.#byKey.set(entry.key, entry);
    }
    this.#sorted = undefined;
  }

  /** @param {Row} row */
  put(row) {
    this.remove(row);
    const entry = this.#entry(row, Date.now());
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
   * The rows whose name contains `search`. With no column of that name, they are by namespace and name.
   * @param {{search: string, sort: string, descending: boolean}} choices
   * @returns {readonly Entry[]}
   */
  select({ search, sort, descending }) {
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

  /** @type {(row: Row, changedAt: number) => Entry} */
  #entry({ cells, object: { metadata } }, changedAt) {
    const values = this.#withNamespace ? [metadata.namespace, ...cells] : cells;
    return {
      key: keyOf(metadata),
      name: metadata.name,
      version: metadata.resourceVersion ?? "",
      cells: this.columns.map((column, n) => toCell(values[n], column, metadata)),
      changedAt,
    };
  }
}

/** @type {(metadata: Metadata) => string} */
function keyOf({ namespace, name }) {
  return namespace ? `${namespace}/${name}` : name;
}

/** @type {(value: unknown, column: Column, metadata: Metadata) => Cell} */
function toCell(value, { type, name }, { creationTimestamp = "" }) {
  if (value === null || value === undefined) return null;
  if (typeof value === "number" || typeof value === "bigint") return value;
  const text = String(value);
  return ((type === "date" || name === "Age") && Age.parse(text, creationTimestamp)) || text;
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
