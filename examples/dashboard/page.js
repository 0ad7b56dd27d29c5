// The page. Whatever comes from the server enters it as a text node.

import { discover, follow, fullName, namespaces, StatusError } from "./api.js";

/** @import {Column, Listener, Resource, Row} from "./api.js" */

/** More would make the page slow. */
const MAX_ROWS = 1000;
/** @type {Record<string, number>} */
const SECONDS = { s: 1, m: 60, h: 3600, d: 86_400, y: 365 * 86_400 };
/** @type {[limit: number, major: string, minor?: string][]} Ages below each limit have these units in kubectl. */
const SCALES = [
  [2 * SECONDS.m, "s"],
  [10 * SECONDS.m, "m", "s"],
  [3 * SECONDS.h, "m"],
  [8 * SECONDS.h, "h", "m"],
  [2 * SECONDS.d, "h"],
  [8 * SECONDS.d, "d", "h"],
  [2 * SECONDS.y, "d"],
  [8 * SECONDS.y, "y", "d"],
];

const find = (/** @type {string} */ selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
const resourceChoice = /** @type {HTMLSelectElement} */ (find("#resource"));
const namespaceChoice = /** @type {HTMLInputElement} */ (find("#namespace"));

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 */
function element(tag, properties = {}) {
  return Object.assign(document.createElement(tag), properties);
}

/**
 * Leaves the same text alone, so that a selection survives and a screen reader does not repeat it.
 * @type {(target: Element, text: string) => void}
 */
function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

/** @type {(since: number) => string} */
function age(since) {
  const seconds = Math.max(0, Math.floor((Date.now() - since) / 1000));
  const [, major, minor] = SCALES.find(([limit]) => seconds < limit) ?? [0, "y"];
  const rest = minor ? Math.floor((seconds % SECONDS[major]) / SECONDS[minor]) : 0;
  return `${Math.floor(seconds / SECONDS[major])}${major}${rest ? `${rest}${minor}` : ""}`;
}

/**
 * When an age such as `3d4h` began. It is rounded, so the object's creation time is used if that agrees with it.
 * @type {(cell: string, row: Row, received: number) => number | undefined}
 */
function startOf(cell, row, received) {
  const [, count, major, more = "0", minor = major] = /^(\d+)([smhdy])(?:(\d+)([smhd]))?$/.exec(cell) ?? [];
  if (!major) return undefined;
  const latest = received - 1000 * (Number(count) * SECONDS[major] + Number(more) * SECONDS[minor]);
  const created = Date.parse(row.object.metadata.creationTimestamp ?? "");
  return Math.abs(latest - created) <= 1000 * (SECONDS[minor] + 1) ? created : latest;
}

/** @type {(state: string, error?: unknown, advice?: string) => void} */
function report(state, error = undefined, advice = "") {
  setText(find("#state"), state);
  find("#state").classList.toggle("live", state === "Live");
  const parts = [];
  if (error instanceof StatusError) {
    parts.push(`${error.status.code} ${error.status.reason ?? ""}`, error.message, advice);
  } else if (error) {
    parts.push("No connection", "Check that kubectl proxy is running.");
  }
  if (find("#problem").textContent === parts.join("")) return;
  find("#problem").replaceChildren(...parts.map((textContent, n) => element(n ? "p" : "strong", { textContent })));
}

/**
 * Shows one resource in one namespace, or in all, until `signal` aborts.
 * @type {(resource: Resource, namespace: string, signal: AbortSignal) => void}
 */
function show(resource, namespace, signal) {
  /** @typedef {{row: Row, received: number, changed: boolean, line?: HTMLTableRowElement}} Entry */
  /** @type {Map<string, Entry>} */
  const entries = new Map();
  /** @type {Column[]} */
  let columns = [];
  /** @type {Entry[] | undefined} The rows on show, until one changes. */
  let visible;
  const allNamespaces = resource.namespaced && !namespace;
  const key = (/** @type {Row} */ { object: { metadata } }) => `${metadata.namespace ?? ""} ${metadata.name}`;

  /** @type {(entry: Entry) => HTMLTableRowElement} */
  function draw(entry) {
    const { row, received, changed } = entry;
    entry.line ??= element("tr", { className: changed ? "changed" : "" });
    const texts = columns.map(({ type, name }, n) => {
      const text = String(row.cells[n] ?? "");
      const since = type === "date" || name === "Age" ? startOf(text, row, received) : undefined;
      return since === undefined ? text : age(since);
    });
    if (allNamespaces) texts.unshift(row.object.metadata.namespace ?? "");
    for (const [n, text] of texts.entries()) {
      const isName = columns[n - Number(allNamespaces)]?.format === "name";
      const cell = entry.line.cells[n] ?? (isName ? element("th", { scope: "row" }) : element("td"));
      if (!cell.parentNode) entry.line.append(cell);
      setText(cell, text);
    }
    return entry.line;
  }

  function render() {
    visible ??= [...entries]
      .sort(([a], [b]) => (a < b ? -1 : 1))
      .slice(0, MAX_ROWS)
      .map(([, entry]) => entry);
    // Rows that have not changed stay where they are.
    const [body, lines] = [find("tbody"), new Set(visible.map(draw))];
    for (const line of body.querySelectorAll("tr")) if (!lines.has(line)) line.remove();
    let next = body.firstChild;
    for (const line of lines) {
      if (line === next) next = line.nextSibling;
      else body.insertBefore(line, next);
    }
    const count = `${lines.size < entries.size ? `first ${lines.size} of ` : ""}${entries.size}`;
    const counted = columns.length ? ` · ${count} ${entries.size === 1 ? "object" : "objects"}` : "";
    setText(find("#summary"), `${resource.group}/${resource.version}${counted}`);
    find("#rows").hidden = !columns.length;
  }

  /** @type {(row: Row, changed: boolean) => void} */
  function keep(row, changed) {
    entries.set(key(row), { row, received: Date.now(), changed });
    visible = undefined;
  }

  /** @type {Listener} */
  const listener = {
    replace(newColumns, rows) {
      [columns, visible] = [newColumns, undefined];
      entries.clear();
      for (const row of rows) keep(row, false);
      const headings = allNamespaces ? [{ name: "Namespace", description: "" }, ...columns] : columns;
      find("thead tr").replaceChildren(
        ...headings.map(({ name, description }) =>
          element("th", { scope: "col", textContent: name, title: description }),
        ),
      );
      render();
    },
    put: (row) => keep(row, true),
    remove(row) {
      entries.delete(key(row));
      visible = undefined;
    },
    current: report,
    failed(error) {
      const forbidden = error instanceof StatusError && error.status.code === 403;
      const advice = forbidden && allNamespaces ? "If you have access to one namespace, enter its name above." : "";
      report(forbidden ? "Not allowed" : "Reconnecting", error, advice);
    },
  };

  setText(find("#kind"), resource.kind);
  document.title = `${resource.kind} · kube-delegate`;
  report("Connecting");
  listener.replace([], []);
  // One timer moves the ages, and draws a burst of events at once.
  const timer = setInterval(render, 250);
  signal.addEventListener("abort", () => clearInterval(timer));
  follow(resource, namespace, listener, signal);
}

/** The choices are kept in the address, so that a view can be reloaded or shared. */
async function start() {
  const resources = await discover();
  if (!resources.length) return report("Nothing here can be listed");
  for (const [label, members] of Map.groupBy(resources, ({ group }) => group)) {
    const options = members.map((resource) => new Option(resource.name, fullName(resource)));
    resourceChoice.appendChild(element("optgroup", { label })).append(...options);
  }
  namespaces().then((names) => find("#namespaces").append(...names.map((name) => new Option(name))));

  let shown = new AbortController();
  /** @type {(name: string | null, namespace: string) => void} */
  function choose(name, namespace) {
    const resource = resources.find((resource) => fullName(resource) === name) ?? resources[0];
    [resourceChoice.value, namespaceChoice.value] = [fullName(resource), namespace];
    namespaceChoice.disabled = !resource.namespaced;
    history.replaceState(null, "", `?${new URLSearchParams({ resource: fullName(resource), namespace })}`);
    shown.abort();
    shown = new AbortController();
    show(resource, resource.namespaced ? namespace : "", shown.signal);
  }
  find("header").addEventListener("change", () => choose(resourceChoice.value, namespaceChoice.value.trim()));
  const address = new URLSearchParams(location.search);
  choose(address.get("resource"), address.get("namespace") ?? "");
}

start().catch((error) => report("Reload to try again", error));
