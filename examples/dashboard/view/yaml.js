// The panel that shows one object, as the server writes it in YAML.

import { objectPath } from "../api/discovery.js";
import { get, hasCode, sleep } from "../api/request.js";
import { choices, choose } from "./address.js";
import { element, find, setText } from "./dom.js";
import { explain } from "./status.js";
import { focusRow } from "./table.js";
import { refreshTimeline } from "./timeline.js";

/**
 * @import {Resource} from "../api/discovery.js"
 * @import {Rows} from "./rows.js"
 * @import {WindowRows} from "./window.js"
 */

/** The text up to `metadata.managedFields`, that key's value, and the rest. */
const MANAGED_FIELDS = /^((?:.*\n)*?metadata:\n(?:(?: {2}.*)?\n)*?) {2}managedFields:\n((?: {2}[ -].*\n)+)([\s\S]*)$/;
/** How often an object is read when no row says that it has changed, or after a failure. */
const POLL_MS = 2000;

const panel = find("#details", HTMLElement);
const text = find("#yaml", HTMLPreElement);
// These stay in place while their text changes, so that the focus does too.
const before = element("span");
const fields = element("span");
const folded = element("details", { hidden: true }, element("summary", {}, "  managedFields:"), fields);
const after = element("span");
const failure = element("strong");
text.append(before, folded, after, failure);
text.tabIndex = 0;

/** @type {{key: string, rows?: Rows | WindowRows, version?: string}} What the text on show is of. */
let shown = { key: "" };
/** @type {AbortController | undefined} */
let loading;
/** Ends the wait for the next reading. */
let polling = new AbortController();
/** Draws what was asked for last. */
let redraw = () => {};

find("#close", HTMLButtonElement).addEventListener("click", () => choose({ object: "" }));
document.addEventListener("keydown", ({ key, target }) => {
  // In a field, Escape has a meaning of its own.
  const isInField = target instanceof HTMLInputElement || target instanceof HTMLSelectElement;
  if (key === "Escape" && !isInField) choose({ object: "" });
});

/**
 * Shows the chosen object, and reads it again whenever its row has changed or the rows have been listed anew.
 * @type {(resource: Resource | undefined, rows: Rows | WindowRows | undefined) => void}
 */
export function drawYaml(resource, rows) {
  redraw = () => drawYaml(resource, rows);
  const key = resource ? choices().object : "";
  if (key !== shown.key) turnTo(key);
  const version = rows?.get(key)?.version ?? "";
  // A request is left to finish, or an object that changes often would never be shown.
  if (!resource || !key || loading || (shown.rows === rows && shown.version === version)) return;
  shown = { key, rows, version };
  polling.abort();
  loading = new AbortController();
  load(resource, key, version !== "", loading.signal);
}

/**
 * Opens the panel and takes the focus, or closes it and gives the focus back.
 * @type {(key: string) => void}
 */
function turnTo(key) {
  const hadFocus = panel.contains(document.activeElement);
  panel.hidden = !key;
  if (key) text.focus();
  else if (hadFocus) focusRow(shown.key);

  loading?.abort();
  polling.abort();
  loading = undefined;
  shown = { key };
  setText(find("#object", HTMLElement), key);
  folded.open = false;
  show("");
}

/** @type {(resource: Resource, key: string, hasRow: boolean, signal: AbortSignal) => Promise<void>} */
async function load(resource, key, hasRow, signal) {
  const earlier = text.textContent;
  let mustPoll = !hasRow;
  try {
    const response = await get(objectPath(resource, key), "application/yaml", signal);
    const yaml = await response.text();
    signal.throwIfAborted();
    show(yaml);
  } catch (error) {
    if (signal.aborted) return;
    show("", explain(error).join("\n"));
    mustPoll = !hasCode(error, 403);
  }
  loading = undefined;
  if (!hasRow && text.textContent !== earlier) refreshTimeline();
  if (mustPoll) poll();
  redraw();
}

async function poll() {
  polling = new AbortController();
  const { signal } = polling;
  await sleep(POLL_MS, signal);
  if (signal.aborted) return;
  shown = { key: shown.key };
  redraw();
}

/**
 * Folds `managedFields`, which is often longer than the rest.
 * @type {(yaml: string, problem?: string) => void}
 */
function show(yaml, problem = "") {
  const [, start = yaml, middle = "", end = ""] = MANAGED_FIELDS.exec(yaml) ?? [];
  if (!middle && folded.contains(document.activeElement)) text.focus();
  folded.hidden = !middle;
  setText(before, start);
  setText(fields, middle);
  setText(after, end);
  setText(failure, problem);
}
