// The fields that filter and count by a column, and the filters that are in force.

import { term } from "../api/query.js";
import { choices, choose } from "./address.js";
import { element, find } from "./dom.js";
import { keyOfColumn } from "./terms.js";

/**
 * @import {Term} from "../api/query.js"
 * @import {Column} from "../api/table.js"
 */

const form = find("#query", HTMLFormElement);
const columnField = find("#column", HTMLSelectElement);
const operatorField = find("#operator", HTMLSelectElement);
const valueField = find("#value", HTMLInputElement);
const countField = find("#count-by", HTMLSelectElement);
const applied = find("#filters", HTMLElement);

let drawnColumns = "";
let drawnFilters = "";

form.addEventListener("submit", (event) => {
  event.preventDefault();
  if (!columnField.value) return;
  chooseFilters([...choices().filter, term(columnField.value, operatorField.value, valueField.value.trim())]);
  valueField.value = "";
});
countField.addEventListener("change", () => choose({ count: countField.value }));

/** @type {(filters: Term[]) => void} */
export function chooseFilters(filters) {
  choose({ filter: [...new Set(filters)], page: 1, object: "" });
}

/**
 * With no columns, the last ones stay, so that a filter which was refused can be put right.
 * @type {(hasQueries: boolean, columns: Column[] | undefined) => void}
 */
export function drawFilters(hasQueries, columns) {
  const { filter, count } = choices();
  form.hidden = !hasQueries;
  if (columns && JSON.stringify(columns) !== drawnColumns) {
    drawnColumns = JSON.stringify(columns);
    /** @type {(column: Column) => HTMLOptionElement} */
    const option = (column) => new Option(column.name, keyOfColumn(column));
    // Nearly every object has a name and a time of its own.
    const countable = columns.filter(({ type, format }) => type !== "date" && format !== "name");
    columnField.replaceChildren(...columns.map(option));
    countField.replaceChildren(new Option("Nothing", ""), ...countable.map(option));
  }
  if (countField.value !== count) countField.value = count;
  if (JSON.stringify(filter) !== drawnFilters) {
    drawnFilters = JSON.stringify(filter);
    applied.replaceChildren(...filter.map(makeRemover));
  }
}

/** @type {(filter: Term) => HTMLElement} */
function makeRemover(filter) {
  const onclick = () => {
    chooseFilters(choices().filter.filter((other) => other !== filter));
    valueField.focus();
  };
  return element("button", { type: "button", ariaLabel: `Remove the filter ${filter}`, onclick }, filter);
}
