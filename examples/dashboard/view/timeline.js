// Draws an object's timeline, beside its YAML.

import { hasCode, StatusError } from "../api/request.js";
import { choices } from "./address.js";
import { arrange, element, find, formatCount, setText } from "./dom.js";
import { explain } from "./status.js";
import { Steps } from "./steps.js";

/**
 * @import {Resource} from "../api/discovery.js"
 * @import {Line} from "./difference.js"
 * @import {Rows} from "./rows.js"
 * @import {Step} from "./steps.js"
 * @import {WindowRows} from "./window.js"
 */

/** The rest of a step's lines are drawn when they are asked for. */
const FIRST_LINES = 12;

const timeline = find("#timeline", HTMLElement);
const list = find("#steps", HTMLOListElement);
const note = find("#timeline-note", HTMLElement);
const older = find("#older", HTMLButtonElement);
timeline.tabIndex = 0;

/** @type {Steps | undefined} */
let steps;
/** @type {{subject: string, rows?: Rows | WindowRows, version?: string}} What the steps on show are of. */
let shown = { subject: "" };
/** @type {string | undefined} That of the deleted object on show, whose name may have been used again. */
let deletedUid;
/** @type {Map<string, HTMLLIElement>} By the id of each step. */
let drawn = new Map();

older.addEventListener("click", () => {
  steps?.extend();
  older.ariaDisabled = "true";
});

/**
 * Shows the chosen object's timeline if it has one, and reads on whenever its row has changed or the rows have been
 * listed anew.
 * @type {(resource: Resource | undefined, rows: Rows | WindowRows | undefined) => void}
 */
export function drawTimeline(resource, rows) {
  const key = choices().object;
  const subject = resource?.historyAt && key ? JSON.stringify([resource, key]) : "";
  if (subject !== shown.subject) {
    steps?.stop();
    steps = resource && subject ? new Steps(resource, key, () => show(resource)) : undefined;
    shown = { subject };
    deletedUid = undefined;
    show(resource);
  }
  if (resource?.isDeleted) deletedUid ??= rows?.get(key)?.uid;
  const version = rows?.get(key)?.version ?? "";
  if (shown.rows !== rows || shown.version !== version) refreshTimeline();
  shown = { subject, rows, version };
}

/** Reads on, though no row says that the object has changed. */
export function refreshTimeline() {
  steps?.refresh();
}

/** @type {(resource: Resource | undefined) => void} */
function show(resource) {
  const all = steps?.all ?? [];
  const focused = document.activeElement;
  const hadFocus = timeline.contains(focused);
  const last = list.lastElementChild;

  const earlier = drawn;
  drawn = new Map(all.map((step) => [step.id, earlier.get(step.id) ?? makeStep(step)]));
  const items = [...drawn.values()];
  for (const [n, item] of items.entries()) setText(item.children[0], whose(all[n], all[n - 1]));
  arrange(list, items);
  timeline.hidden = !steps;
  older.hidden = !steps?.hasOlder;
  older.ariaDisabled = steps?.wantsOlder ? "true" : null;
  setText(note, steps?.error ? reasonFor(steps.error, resource) : all.length ? "" : "Loading…");

  // Reading goes on from the first of the older steps.
  const next = last?.nextElementSibling;
  if (focused === older && next instanceof HTMLElement) next.focus();
  else if (hadFocus && !focused?.checkVisibility()) timeline.focus({ preventScroll: true });
}

/**
 * Says where the steps of one object give way to those of another with the same name.
 * @type {(step: Step, newer: Step | undefined) => string}
 */
function whose({ uid }, newer) {
  if (uid === newer?.uid) return "";
  if (!deletedUid) return newer ? "An earlier object of this name" : "";
  if (uid !== deletedUid) return "Another object of this name";
  return newer ? "This object" : "";
}

/** @type {(error: unknown, resource: Resource | undefined) => string} */
function reasonFor(error, resource) {
  if (hasCode(error, 404)) return "No history is kept of this name.";
  if (error instanceof StatusError && error.code === 403) {
    return `You may not read this history. It needs get on ${resource?.historyAt}/history.\n${error.message}`;
  }
  return ["The history cannot be read just now.", ...explain(error)].join("\n");
}

/** @type {(step: Step) => HTMLLIElement} */
function makeStep({ verb, user, time, lines }) {
  const heading = element(
    "h4",
    {},
    element("span", { className: "verb" }, verb || "written"),
    " by ",
    element("span", { className: "user" }, user || "an unknown user"),
    " ",
    element("time", { dateTime: time, title: time }, new Date(time).toLocaleString()),
  );
  // A button for one line would take as much room as the line.
  const rest = lines.length > FIRST_LINES + 1 ? lines.slice(FIRST_LINES) : [];
  const first = lines.slice(0, lines.length - rest.length);
  const body = element("div", { className: "difference" }, ...first.map(makeLine));
  const item = element("li", { tabIndex: -1 }, element("p", { className: "namesake" }), heading, body);
  if (rest.length) {
    const more = element("button", { type: "button" }, `Show ${formatCount(rest.length)} more lines`);
    more.onclick = () => {
      body.append(...rest.map(makeLine));
      item.focus({ preventScroll: true });
      more.remove();
    };
    item.append(more);
  }
  return item;
}

/** @type {(line: Line) => HTMLElement} */
function makeLine({ kind, text }) {
  if (kind === "removed") return element("del", {}, `- ${text}`);
  if (kind === "added") return element("ins", {}, `+ ${text}`);
  return element("p", { className: kind }, text);
}
