// The switch between a resource's live objects and its deleted ones.

import { choices, choose } from "./address.js";
import { find } from "./dom.js";

/** @import {Resource} from "../api/discovery.js" */

/** A key or a filter that names a column which only deleted objects have. */
const OF_DELETION = /^Deleted( By)?($|[<>~|!=])/;

const liveButton = find("#live", HTMLButtonElement);
const deletedButton = find("#deleted", HTMLButtonElement);

deletedButton.addEventListener("click", () => {
  if (!choices().deleted) choose({ deleted: true, page: 1, object: "" });
});
liveButton.addEventListener("click", () => {
  const { deleted, filter, count, sort } = choices();
  if (!deleted) return;
  choose({
    deleted: false,
    filter: filter.filter((term) => !OF_DELETION.test(term)),
    count: OF_DELETION.test(count) ? "" : count,
    ...(OF_DELETION.test(sort) && { sort: "", descending: false }),
    page: 1,
    object: "",
  });
});

/** @type {(resource: Resource | undefined) => void} */
export function drawExistence(resource) {
  const { deleted } = choices();
  // An address may ask for deleted objects that are not kept, and there must be a way back.
  find("#existence", HTMLElement).hidden = !resource?.deleted && !deleted;
  liveButton.ariaPressed = String(!deleted);
  deletedButton.ariaPressed = String(deleted);
}
