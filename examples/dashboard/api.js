// Discovery, and a Table kept current by a watch. Nothing here touches the page.

/**
 * @typedef {{group: string, version: string, name: string, kind: string, namespaced: boolean, verbs: string[]}} Resource
 * @typedef {{name: string, type: string, format: string, description: string}} Column
 * @typedef {{name: string, namespace?: string, creationTimestamp?: string}} Metadata
 * @typedef {{cells: unknown[], object: {metadata: Metadata}}} Row
 * @typedef {{columnDefinitions: Column[], rows: Row[] | null, metadata: {resourceVersion?: string, continue?: string}}} Table
 * @typedef {{code: number, reason?: string, message?: string, details?: {causes?: {reason?: string}[]}}} Status
 * @typedef {{type: "ADDED" | "MODIFIED" | "DELETED" | "BOOKMARK", object: Table} | {type: "ERROR", object: Status}} WatchEvent
 * @typedef {{resource: string, responseKind?: {kind: string}, scope: string, verbs: string[]}} DiscoveredResource
 * @typedef {{metadata: Metadata, versions?: {version: string, resources?: DiscoveredResource[]}[]}} DiscoveredGroup
 */

/**
 * @typedef {object} Listener
 * @property {(columns: Column[], rows: Row[]) => void} replace
 * @property {(row: Row) => void} put
 * @property {(row: Row) => void} remove
 * @property {(how: "Live" | "Polling") => void} current The rows are up to date.
 * @property {(error: unknown) => void} failed They are not, and another attempt will follow.
 */

const DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
const TABLE = "application/json;g=meta.k8s.io;v=v1;as=Table";
const WATCH_SECONDS = 300;
const FIRST_PAUSE_MS = 250;
const LONGEST_PAUSE_MS = 10_000;

/** An answer other than success. */
export class StatusError extends Error {
  /** @param {Status} status */
  constructor(status) {
    super(status.message);
    this.status = status;
  }
}

/** @type {(path: string, accept?: string, signal?: AbortSignal) => Promise<Response>} */
async function get(path, accept = "application/json", signal = undefined) {
  // A connection can die without a word, so nothing may take much longer than a watch.
  const limit = AbortSignal.timeout((WATCH_SECONDS + 30) * 1000);
  const response = await fetch(path, {
    headers: { accept },
    cache: "no-store",
    signal: signal ? AbortSignal.any([signal, limit]) : limit,
  });
  if (response.ok) return response;
  // The proxy and the aggregator answer in plain text.
  const text = await response.clone().text();
  const status = await response.json().catch(() => ({ message: text }));
  throw new StatusError({ ...status, reason: response.statusText, code: response.status });
}

/**
 * The items of a list that the page can do without, since few users may read it.
 * @type {(path: string) => Promise<{metadata: Metadata, spec: {group?: string, service?: object}}[]>}
 */
async function itemsIfAllowed(path) {
  try {
    return (await (await get(path)).json()).items ?? [];
  } catch {
    return [];
  }
}

/** @type {() => Promise<string[]>} */
export async function namespaces() {
  return (await itemsIfAllowed("/api/v1/namespaces")).map((namespace) => namespace.metadata.name);
}

/**
 * Every resource in a named group that can be listed, at its preferred version, aggregated ones first.
 *
 * Discovery is open to every user but does not say who serves a group. Only APIServices do, so for those who cannot
 * read them, the next best order puts Kubernetes' own groups last.
 * @type {() => Promise<Resource[]>}
 */
export async function discover() {
  const [response, services] = await Promise.all([
    get("/apis", DISCOVERY),
    itemsIfAllowed("/apis/apiregistration.k8s.io/v1/apiservices"),
  ]);
  /** @type {DiscoveredGroup[]} */
  const groups = (await response.json()).items ?? [];
  /** @type {Map<string, Resource>} */
  const found = new Map();
  for (const { metadata, versions = [] } of groups) {
    for (const { version, resources = [] } of versions) {
      for (const { resource: name, responseKind, scope, verbs } of resources) {
        const kind = responseKind?.kind ?? name;
        const resource = { group: metadata.name, version, name, kind, namespaced: scope === "Namespaced", verbs };
        if (verbs?.includes("list") && !found.has(fullName(resource))) found.set(fullName(resource), resource);
      }
    }
  }
  const aggregated = new Set(services.filter(({ spec }) => spec.service).map(({ spec }) => spec.group));
  /** @type {(resource: Resource) => number} */
  const rank = ({ group }) => (aggregated.has(group) ? 0 : 2) + Number(/^[^.]+$|\.k8s\.io$/.test(group));
  return [...found.values()].sort((a, b) => rank(a) - rank(b) || a.group.localeCompare(b.group));
}

/**
 * As kubectl takes it: `tokens.delegate.example.com`.
 * @type {(resource: Resource) => string}
 */
export function fullName({ name, group }) {
  return `${name}.${group}`;
}

/**
 * Tells `listener` about a resource's rows until `signal` aborts. An empty namespace means all.
 * @type {(resource: Resource, namespace: string, listener: Listener, signal: AbortSignal) => Promise<void>}
 */
export async function follow({ group, version, name, verbs }, namespace, listener, signal) {
  const path = `/apis/${group}/${version}/${namespace && `namespaces/${encodeURIComponent(namespace)}/`}${name}`;
  /** @type {string | undefined} The version to resume from. Without one, a list comes first. */
  let seen;
  for (let pause = FIRST_PAUSE_MS; !signal.aborted; pause = Math.min(2 * pause, LONGEST_PAUSE_MS)) {
    try {
      seen ??= await list(path, listener, signal);
      if (verbs.includes("watch")) {
        for await (const { type, object } of watch(path, seen, listener, signal)) {
          if (type === "ERROR") throw new StatusError(object);
          // A bookmark has a row too, but no object is behind it.
          if (type !== "BOOKMARK") object.rows?.forEach(type === "DELETED" ? listener.remove : listener.put);
          seen = object.metadata.resourceVersion;
          pause = FIRST_PAUSE_MS;
        }
      } else {
        listener.current("Polling");
        [seen, pause] = [undefined, LONGEST_PAUSE_MS];
      }
    } catch (error) {
      if (signal.aborted) return;
      const status = error instanceof StatusError ? error.status : undefined;
      // Too old, or from a store that has since been restored.
      const lost = status?.code === 410 || status?.details?.causes?.[0]?.reason === "ResourceVersionTooLarge";
      if (status?.code === 403 && seen === undefined) listener.replace([], []);
      if (lost || status?.code === 403) seen = undefined;
      if (!lost) listener.failed(error);
    }
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
}

/**
 * Reads every page, and gives the version to watch from.
 * @type {(path: string, listener: Listener, signal: AbortSignal) => Promise<string>}
 */
async function list(path, listener, signal) {
  /** @type {Row[]} */
  let rows = [];
  const query = new URLSearchParams({ limit: "500" });
  for (;;) {
    /** @type {Table} */
    const page = await (await get(`${path}?${query}`, TABLE, signal)).json();
    rows = rows.concat(page.rows ?? []);
    if (!page.metadata.continue) {
      listener.replace(page.columnDefinitions, rows);
      return page.metadata.resourceVersion ?? "";
    }
    query.set("continue", page.metadata.continue);
  }
}

/**
 * The changes after a version. Only the first has column definitions, so the list's are used throughout.
 * @type {(path: string, from: string, listener: Listener, signal: AbortSignal) => AsyncIterable<WatchEvent>}
 */
async function* watch(path, from, listener, signal) {
  const query = `watch=true&allowWatchBookmarks=true&timeoutSeconds=${WATCH_SECONDS}`;
  const { body } = await get(`${path}?${query}&resourceVersion=${encodeURIComponent(from)}`, TABLE, signal);
  if (!body) return;
  listener.current("Live");
  // One event to a line. A chunk may end anywhere, even within a character.
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let partial = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (partial + chunk.value).split("\n");
    partial = lines.pop() ?? "";
    for (const line of lines) yield JSON.parse(line);
  }
}
