// The user's choices. They live in the address, so that a view can be reloaded, shared, and gone back to.

/** @import {Term} from "../api/query.js" */

/**
 * @typedef {object} Choices
 * @property {string} resource Its full name.
 * @property {boolean} deleted Whether its deleted objects are shown, and not the live ones.
 * @property {string} namespace Empty for all.
 * @property {string} labels A label selector.
 * @property {string} search A part of a name.
 * @property {Term[]} filter
 * @property {string} count The key to count by.
 * @property {string} sort The name of a column.
 * @property {boolean} descending
 * @property {number} page From 1.
 * @property {string} object `NAMESPACE/NAME` or `NAME` of the one whose YAML is shown.
 */

/** @type {Choices} */
export const DEFAULTS = {
  resource: "",
  deleted: false,
  namespace: "",
  labels: "",
  search: "",
  filter: [],
  count: "",
  sort: "",
  descending: false,
  page: 1,
  object: "",
};

/** @type {() => Choices} */
export function choices() {
  const query = new URLSearchParams(location.search);
  /** @type {(name: string) => string} */
  const text = (name) => query.get(name) ?? "";
  return {
    resource: text("resource").trim(),
    deleted: text("deleted") === "true",
    namespace: text("namespace").trim(),
    labels: text("labels").trim(),
    search: text("search").trim(),
    filter: /** @type {Term[]} */ (query.getAll("filter").filter((term) => term.includes("="))),
    count: text("count"),
    sort: text("sort"),
    descending: text("descending") === "true",
    page: Math.max(1, Number.parseInt(text("page"), 10) || 1),
    object: text("object"),
  };
}

/**
 * The address of this view with some choices changed.
 * @type {(changes: Partial<Choices>) => string}
 */
export function addressWith(changes) {
  const defaults = new Map(Object.entries(DEFAULTS));
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries({ ...choices(), ...changes })) {
    if (Array.isArray(value)) for (const each of value) query.append(name, each);
    else if (value !== defaults.get(name)) query.set(name, String(value));
  }
  return `?${query}`;
}

/**
 * Changes some choices. Unless `replace` is set, Back undoes that.
 * @type {(changes: Partial<Choices>, options?: {replace?: boolean}) => void}
 */
export function choose(changes, { replace = false } = {}) {
  const address = addressWith(changes);
  if (address === addressWith({})) return;
  if (replace) history.replaceState(null, "", address);
  else history.pushState(null, "", address);
  dispatchEvent(new Event("choose"));
}

/** @type {(listener: () => void) => void} */
export function onChoice(listener) {
  addEventListener("choose", listener);
  addEventListener("popstate", listener);
}
