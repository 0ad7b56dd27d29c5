// The bar of counts by one column. A click on a value filters by it.

import { followCounts, readCounts } from "../api/counts.js";
import { term } from "../api/query.js";
import { sleep } from "../api/request.js";
import { choices } from "./address.js";
import { arrange, element, find, formatCount, setText } from "./dom.js";
import { chooseFilters } from "./filters.js";
import { explain } from "./status.js";
import { countedOf, withoutValueOf } from "./terms.js";

/**
 * @import {Counts} from "../api/counts.js"
 * @import {Selection} from "../api/table.js"
 */

/** Counts that cannot be watched are read this often too. */
const RETRY_MS = 5000;
/** @type {Counts} */
const NONE = { groups: [], more: 0 };

const bar = find("#counts", HTMLElement);
const values = find("#values", HTMLElement);
const note = find("#counts-note", HTMLElement);

let following = "";
let stopped = new AbortController();
/** @type {Map<string, HTMLButtonElement>} By the filter that each stands for. */
let buttons = new Map();

/**
 * Follows the counts that are chosen, if there is a collection to ask.
 * @type {(collection: Selection | undefined, watchable: boolean, onChange: () => void) => void}
 */
export function drawCounts(collection, watchable, onChange) {
  const chosen = choices();
  const selection = collection && chosen.count ? countedOf(collection, chosen) : undefined;
  const wanted = JSON.stringify([selection, chosen.count]);
  bar.hidden = !selection;
  if (wanted !== following) {
    following = wanted;
    stopped.abort();
    stopped = new AbortController();
    show(chosen.count, NONE, "Counting…");
    if (selection) follow(selection, chosen.count, watchable, onChange, stopped.signal);
  }
  markChosen();
}

/**
 * @param {Selection} selection
 * @param {string} key
 * @param {boolean} watchable
 * @param {() => void} onChange
 * @param {AbortSignal} signal
 */
async function follow(selection, key, watchable, onChange, signal) {
  /** @type {(counts: Counts) => void} */
  const report = (counts) => {
    show(key, counts, counts.more ? `and ${formatCount(counts.more)} more` : "");
    onChange();
  };
  while (!signal.aborted) {
    try {
      if (watchable) await followCounts(selection, key, report, signal);
      else report(await readCounts(selection, key, signal));
    } catch (error) {
      if (!signal.aborted) show(key, NONE, explain(error).join(": "));
    }
    await sleep(RETRY_MS, signal);
  }
}

/** @type {(key: string, counts: Counts, remark: string) => void} */
function show(key, { groups }, remark) {
  // A missing value and an empty one are counted apart, but one filter finds both.
  const sums = new Map();
  for (const { value, count } of groups) sums.set(value, (sums.get(value) ?? 0) + count);

  const earlier = buttons;
  buttons = new Map();
  for (const [value, count] of sums) {
    const filter = term(key, "=", value);
    const button = earlier.get(filter) ?? makeButton(key, value);
    setText(button.children[1], formatCount(count));
    button.style.flexGrow = String(count);
    buttons.set(filter, button);
  }
  arrange(values, [...buttons.values()]);
  setText(note, remark);
  markChosen();
}

/** @type {(key: string, value: string) => HTMLButtonElement} */
function makeButton(key, value) {
  const onclick = () => {
    const { filter } = choices();
    const own = term(key, "=", value);
    chooseFilters([...withoutValueOf(key, filter), ...(filter.includes(own) ? [] : [own])]);
  };
  const name = element("span", {}, value || "(none)");
  return element("button", { type: "button", title: value, onclick }, name, " ", element("span"));
}

function markChosen() {
  const chosen = new Set(/** @type {string[]} */ (choices().filter));
  for (const [filter, button] of buttons) button.ariaPressed = String(chosen.has(filter));
}
