// The fields at the top of the page.

import { fullName } from "../api/discovery.js";
import { choices, choose, DEFAULTS } from "./address.js";
import { element, find } from "./dom.js";
import { drawExistence } from "./existence.js";

/** @import {Resource} from "../api/discovery.js" */

/** Browsers limit how often a page may change its address. */
const TYPING_MS = 150;

const resourceField = find("#resource", HTMLSelectElement);
const namespaceField = find("#namespace", HTMLInputElement);
const labelsField = find("#labels", HTMLInputElement);
const searchField = find("#search", HTMLInputElement);

/** @type {Resource[]} */
let offered = [];
let shown = DEFAULTS;

/** @type {(resources: Resource[]) => void} */
export function offerResources(resources) {
  // Replacing the options would close the list under the user's hand.
  if (JSON.stringify(resources) === JSON.stringify(offered)) return;
  offered = resources;
  const groups = [...Map.groupBy(resources, ({ group }) => group)].map(([label, members]) =>
    element("optgroup", { label }, ...members.map((resource) => new Option(resource.name, fullName(resource)))),
  );
  resourceField.replaceChildren(...groups);
  showChoices();
}

/** @type {(names: string[]) => void} */
export function offerNamespaces(names) {
  find("#namespaces", HTMLDataListElement).replaceChildren(...names.map((name) => new Option(name)));
}

export function showChoices() {
  const chosen = choices();
  resourceField.value = chosen.resource;
  const resource = offered.find((resource) => fullName(resource) === chosen.resource);
  namespaceField.disabled = resource?.namespaced === false;
  drawExistence(resource);
  // A field whose choice is the same may hold what the user is typing.
  if (chosen.namespace !== shown.namespace) namespaceField.value = chosen.namespace;
  if (chosen.labels !== shown.labels) labelsField.value = chosen.labels;
  if (chosen.search !== shown.search) searchField.value = chosen.search;
  shown = chosen;
}

/** Makes what the user enters a choice. */
export function listenToControls() {
  resourceField.addEventListener("change", () =>
    choose({ ...DEFAULTS, resource: resourceField.value, namespace: choices().namespace }),
  );
  namespaceField.addEventListener("change", () =>
    choose({ namespace: namespaceField.value.trim(), page: 1, object: "" }),
  );
  labelsField.addEventListener("change", () => choose({ labels: labelsField.value.trim(), page: 1, object: "" }));

  let timer = 0;
  let lastSearch = "";
  searchField.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(() => {
      const search = searchField.value.trim();
      // One search is one step back, however many keys it took.
      choose({ search, page: 1, object: "" }, { replace: search !== "" && location.search === lastSearch });
      lastSearch = search && location.search;
    }, TYPING_MS);
  });

  // Back and Forward discard what was typed and not entered.
  const discardTyping = () => {
    clearTimeout(timer);
    ({ namespace: namespaceField.value, labels: labelsField.value, search: searchField.value } = choices());
  };
  addEventListener("popstate", discardTyping);
  addEventListener("pageshow", discardTyping);
}
