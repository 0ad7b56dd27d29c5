// What the cluster serves, and at which paths.

import { get } from "./request.js";

/**
 * @typedef {{group: string, version: string, name: string, kind: string, namespaced: boolean, verbs: string[]}} Resource
 * @typedef {{resource: string, responseKind?: {kind: string}, scope: string, verbs?: string[]}} DiscoveredResource
 * @typedef {{version: string, freshness?: string, resources?: DiscoveredResource[]}} DiscoveredVersion
 * @typedef {{metadata: {name: string}, versions?: DiscoveredVersion[]}} DiscoveredGroup
 */

/**
 * @typedef {object} Catalogue
 * @property {Resource[]} resources Each that is in a named group and can be listed, at its preferred version.
 * @property {{group: string, version: string}[]} unreachable Their servers are down, so they may have more resources.
 */

const DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/**
 * The resources of aggregated groups come first.
 *
 * Discovery is open to every user but does not say who serves a group. Only APIServices do, so for those who cannot
 * read them, the next best order puts Kubernetes' own groups last.
 * @type {(signal: AbortSignal) => Promise<Catalogue>}
 */
export async function discover(signal) {
  /** @type {DiscoveredGroup[]} */
  const groups = (await (await get("/apis", DISCOVERY, signal)).json()).items ?? [];
  const services = (await itemsIfAllowed("/apis/apiregistration.k8s.io/v1/apiservices", signal)) ?? [];

  /** @type {Map<string, Resource>} */
  const found = new Map();
  const unreachable = [];
  for (const { metadata, versions = [] } of groups) {
    const group = metadata.name;
    for (const { version, freshness, resources = [] } of versions) {
      if (freshness === "Stale") unreachable.push({ group, version });
      for (const { resource: name, responseKind, scope, verbs = [] } of resources) {
        const kind = responseKind?.kind ?? name;
        const resource = { group, version, name, kind, namespaced: scope === "Namespaced", verbs };
        if (verbs?.includes("list") && !found.has(fullName(resource))) found.set(fullName(resource), resource);
      }
    }
  }

  const aggregated = new Set(services.filter(({ spec }) => spec.service).map(({ spec }) => spec.group));
  /** @type {(resource: Resource) => number} */
  const rank = ({ group }) => (aggregated.has(group) ? 0 : 2) + Number(/^[^.]+$|\.k8s\.io$/.test(group));
  const resources = [...found.values()].sort((a, b) => rank(a) - rank(b) || a.group.localeCompare(b.group));
  return { resources, unreachable };
}

/**
 * The resource with this full name, or nothing if it is not served. If its server is down, nobody can tell, and this
 * throws the aggregator's answer.
 * @type {(catalogue: Catalogue, name: string, signal: AbortSignal) => Promise<Resource | undefined>}
 */
export async function findResource({ resources, unreachable }, name, signal) {
  const resource = resources.find((resource) => fullName(resource) === name);
  const down = unreachable.find(({ group }) => name === fullName({ name: name.split(".")[0], group }));
  if (!resource && down) await get(`/apis/${down.group}/${down.version}`, "application/json", signal);
  return resource;
}

/**
 * The names of all namespaces, or nothing if the user may not list them.
 * @type {(signal: AbortSignal) => Promise<string[] | undefined>}
 */
export async function namespaces(signal) {
  return (await itemsIfAllowed("/api/v1/namespaces", signal))?.map((namespace) => namespace.metadata.name);
}

/**
 * The items of a list that the page can do without, since few users may read it.
 * @param {string} path
 * @param {AbortSignal} signal
 * @returns {Promise<{metadata: {name: string}, spec: {group?: string, service?: object}}[] | undefined>}
 */
async function itemsIfAllowed(path, signal) {
  try {
    return (await (await get(path, "application/json", signal)).json()).items ?? [];
  } catch {
    signal.throwIfAborted();
    return undefined;
  }
}

/**
 * As kubectl takes it: `tokens.delegate.example.com`.
 * @type {(resource: {name: string, group: string}) => string}
 */
export function fullName({ name, group }) {
  return `${name}.${group}`;
}

/**
 * See https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#dns-label-names.
 * @type {(text: string) => boolean}
 */
export function isNamespaceName(text) {
  return /^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$/.test(text);
}

/**
 * The path of a collection. An empty namespace means all.
 * @type {(resource: Resource, namespace: string) => string}
 */
export function collectionPath({ group, version, name, namespaced }, namespace) {
  const scope = namespaced && namespace ? `namespaces/${encodeURIComponent(namespace)}/` : "";
  return `/apis/${group}/${version}/${scope}${name}`;
}
