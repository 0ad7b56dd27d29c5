// The panel that shows one object, as the server writes it in YAML.

import { collectionPath, isNamespaceName } from "../api/discovery.js";
import { get, hasCode, StatusError } from "../api/request.js";
import { choices, choose } from "./address.js";
import { element, find, setText } from "./dom.js";
import { explain } from "./status.js";

/**
 * @import {Resource} from "../api/discovery.js"
 * @import {Rows} from "./rows.js"
 */

/** The text up to `metadata.managedFields`, that key, its value, and the rest. */
const MANAGED_FIELDS = /^((?:.*\n)*?metadata:\n(?:(?: {2}.*)?\n)*?)( {2}managedFields:)\n((?: {2}[ -].*\n)+)([\s\S]*)$/;
const RETRY_MS = 5000;

const panel = find("#details", HTMLElement);
const text = find("#yaml", HTMLPreElement);

/** @type {{key: string, rows?: Rows, version?: string}} What the text on show is of. */
let shown = { key: "" };
/** @type {AbortController | undefined} */
let loading;
/** Draws what was asked for last. */
let redraw = () => {};

find("#close", HTMLButtonElement).addEventListener("click", () => choose({ object: "" }));

/**
 * Shows the chosen object, and reads it again whenever its row has changed or the rows have been listed anew.
 * @type {(resource: Resource | undefined, rows: Rows | undefined) => void}
 */
export function drawYaml(resource, rows) {
  redraw = () => drawYaml(resource, rows);
  const key = resource ? choices().object : "";
  panel.hidden = !key;
  if (key !== shown.key) {
    loading?.abort();
    loading = undefined;
    shown = { key };
    setText(find("#object", HTMLElement), key);
    text.replaceChildren();
  }
  const version = rows?.get(key)?.version ?? "";
  // A request is left to finish, or an object that changes often would never be shown.
  if (!resource || !key || loading || (shown.rows === rows && shown.version === version)) return;
  shown = { key, rows, version };
  loading = new AbortController();
  load(resource, key, loading.signal);
}

/** @type {(resource: Resource, key: string, signal: AbortSignal) => Promise<void>} */
async function load(resource, key, signal) {
  try {
    const response = await get(objectPath(resource, key), "application/yaml", signal);
    show(await response.text());
  } catch (error) {
    if (signal.aborted) return;
    text.replaceChildren(element("strong", {}, explain(error).join("\n")));
    if (!hasCode(error, 404) && !hasCode(error, 403)) {
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
      if (signal.aborted) return;
      shown = { key };
    }
  }
  loading = undefined;
  redraw();
}

/** @type {(resource: Resource, key: string) => string} */
function objectPath(resource, key) {
  const parts = key.split("/");
  const name = parts.pop() ?? "";
  const namespace = parts.join("/");
  // The key comes from the address, and must not lead to another path.
  if (/^\.{0,2}$/.test(name) || !(resource.namespaced ? isNamespaceName(namespace) : namespace === "")) {
    throw new StatusError({ code: 404, message: "No object can have this name." }, "Not Found");
  }
  return `${collectionPath(resource, namespace)}/${encodeURIComponent(name)}`;
}

/**
 * Folds `managedFields`, which is often longer than the rest.
 * @type {(yaml: string) => void}
 */
function show(yaml) {
  const [, before = yaml, heading, fields, after] = MANAGED_FIELDS.exec(yaml) ?? [];
  const open = text.querySelector("details")?.open ?? false;
  text.replaceChildren(before);
  if (heading) text.append(element("details", { open }, element("summary", {}, heading), fields), after);
}
