// The user's choices as the terms of a query.

import { term, withTerms } from "../api/query.js";
import { NAMESPACE, PAGE_ROWS } from "./entries.js";

/**
 * @import {Term} from "../api/query.js"
 * @import {Column, Selection} from "../api/table.js"
 * @import {Frame} from "../api/window.js"
 * @import {Choices} from "./address.js"
 */

const NAMESPACE_KEY = "metadata.namespace";

/** @type {(column: Column) => string} */
export function keyOfColumn(column) {
  return column === NAMESPACE ? NAMESPACE_KEY : column.name;
}

/** @type {(collection: Selection, namespaced: boolean, chosen: Choices) => Frame} */
export function frameOf(collection, namespaced, { search, filter, sort, descending, page }) {
  const key = namespaced && sort === NAMESPACE.name ? NAMESPACE_KEY : sort;
  return {
    selection: narrowed(collection, search, filter),
    sort: key && descending ? `-${key}` : key,
    skip: (page - 1) * PAGE_ROWS,
    top: PAGE_ROWS,
  };
}

/**
 * What is counted. A click on a count does not narrow it, so the other values stay on offer.
 * @type {(collection: Selection, chosen: Choices) => Selection}
 */
export function countedOf(collection, { search, filter, count }) {
  return narrowed(collection, search, withoutValueOf(count, filter));
}

/**
 * The filters, but for those that say what `key` is equal to.
 * @type {(key: string, filters: Term[]) => Term[]}
 */
export function withoutValueOf(key, filters) {
  return filters.filter((filter) => !filter.startsWith(term(key, "=", "")));
}

/** @type {(collection: Selection, search: string, filters: Term[]) => Selection} */
function narrowed(collection, search, filters) {
  return withTerms(collection, ...filters, ...(search ? [term("metadata.name", "~=", search)] : []));
}
