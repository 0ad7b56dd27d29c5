// What the cluster serves, and at which paths.

import { get, StatusError } from "./request.js";

/**
 * @typedef {object} Resource
 * @property {string} group
 * @property {string} version
 * @property {string} name
 * @property {string} kind
 * @property {boolean} namespaced
 * @property {string[]} verbs
 * @property {string} historyAt The resource whose `history` subresource has its objects' revisions. Empty if none has.
 * @property {Resource} [deleted] The resource of its deleted objects, if they are kept.
 * @property {boolean} [isDeleted] Whether it is such a resource.
 */

/**
 * @typedef {{responseKind?: {kind: string}, verbs?: string[]}} Discovered
 * @typedef {Discovered & {subresource: string}} DiscoveredSubresource
 * @typedef {Discovered & {resource: string, scope: string, subresources?: DiscoveredSubresource[]}} DiscoveredResource
 * @typedef {{version: string, freshness?: string, resources?: DiscoveredResource[]}} DiscoveredVersion
 * @typedef {{metadata: {name: string}, versions?: DiscoveredVersion[]}} DiscoveredGroup
 * @typedef {{name: string, kind: string, namespaced: boolean, verbs?: string[]}} APIResource
 */

/**
 * @typedef {object} Catalogue
 * @property {Resource[]} resources Each that is in a named group and can be listed, at its preferred version.
 * @property {unknown} [failure] Why the wanted resource's server did not say what it has.
 */

const DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/**
 * The resources of aggregated groups come first.
 *
 * Discovery is open to every user but does not say who serves a group. Only APIServices do, so for those who cannot
 * read them, the next best order puts Kubernetes' own groups last.
 * @param {string} wanted The full name of a resource that must not be missed.
 * @param {AbortSignal} signal
 * @returns {Promise<Catalogue>}
 */
export async function discover(wanted, signal) {
  /** @type {DiscoveredGroup[]} */
  const groups = (await (await get("/apis", DISCOVERY, signal)).json()).items ?? [];
  const services = (await itemsIfAllowed("/apis/apiregistration.k8s.io/v1/apiservices", signal)) ?? [];

  /** @type {Map<string, Resource>} */
  const found = new Map();
  let failure;
  for (const { metadata, versions = [] } of groups) {
    const group = metadata.name;
    for (let { version, freshness, resources = [] } of versions) {
      // The aggregator can take a minute to notice that a server is back.
      if (freshness === "Stale" && wanted === fullName({ name: wanted.split(".")[0], group })) {
        try {
          resources = await askServer(group, version, signal);
        } catch (error) {
          failure ??= error;
        }
      }
      const listed = resources.filter(({ verbs }) => verbs?.includes("list"));
      for (const resource of withDeletedInside(listed.map((entry) => toResource(group, version, entry)))) {
        if (!found.has(fullName(resource))) found.set(fullName(resource), resource);
      }
    }
  }

  const aggregated = new Set(services.filter(({ spec }) => spec.service).map(({ spec }) => spec.group));
  /** @type {(resource: Resource) => number} */
  const rank = ({ group }) => (aggregated.has(group) ? 0 : 2) + Number(/^[^.]+$|\.k8s\.io$/.test(group));
  const resources = [...found.values()].sort((a, b) => rank(a) - rank(b) || a.group.localeCompare(b.group));
  return { resources, failure };
}

/**
 * The resources of one version, from its own server. That lists subresources beside them, as `widgets/history`.
 * @type {(group: string, version: string, signal: AbortSignal) => Promise<DiscoveredResource[]>}
 */
async function askServer(group, version, signal) {
  /** @type {APIResource[]} */
  const entries = (await (await get(`/apis/${group}/${version}`, "application/json", signal)).json()).resources ?? [];
  /** @type {(entry: APIResource) => Discovered} */
  const discovered = ({ kind, verbs }) => ({ responseKind: { kind }, verbs });
  return entries
    .filter(({ name }) => !name.includes("/"))
    .map((entry) => ({
      ...discovered(entry),
      resource: entry.name,
      scope: entry.namespaced ? "Namespaced" : "Cluster",
      subresources: entries
        .filter(({ name }) => name.startsWith(`${entry.name}/`))
        .map((part) => ({ ...discovered(part), subresource: part.name.split("/")[1] })),
    }));
}

/** @type {(group: string, version: string, entry: DiscoveredResource) => Resource} */
function toResource(group, version, { resource: name, responseKind, scope, verbs = [], subresources }) {
  const kind = responseKind?.kind ?? name;
  // Another server, or a program's own route, may mean something else by that name.
  const history = subresources?.find(({ subresource }) => subresource === "history");
  const hasHistory = history?.responseKind?.kind === `${kind}RevisionList` && history.verbs?.includes("get");
  return { group, version, name, kind, namespaced: scope === "Namespaced", verbs, historyAt: hasHistory ? name : "" };
}

/**
 * Makes `deletedwidgets` a part of `widgets`. A CRD that only has such a name can be watched, and stays as it is.
 * @type {(resources: Resource[]) => Resource[]}
 */
function withDeletedInside(resources) {
  const byName = new Map(resources.map((resource) => [resource.name, resource]));
  for (const live of resources) {
    const deleted = byName.get(`deleted${live.name}`);
    if (deleted?.kind !== `Deleted${live.kind}` || deleted.verbs.includes("watch")) continue;
    live.deleted = { ...deleted, historyAt: live.historyAt, isDeleted: true };
    byName.delete(deleted.name);
  }
  return [...byName.values()];
}

/**
 * The resource with this full name, or nothing if it is not served. If its server is down, nobody can tell, and this
 * throws the aggregator's answer.
 * @type {(catalogue: Catalogue, name: string) => Resource | undefined}
 */
export function findResource({ resources, failure }, name) {
  const resource = resources.find((resource) => fullName(resource) === name);
  if (!resource && failure) throw failure;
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

/**
 * The path of the object `NAMESPACE/NAME` or `NAME`.
 * @type {(resource: Resource, key: string) => string}
 */
export function objectPath(resource, key) {
  const parts = key.split("/");
  const name = parts.pop() ?? "";
  const namespace = parts.join("/");
  // The key may come from the address, and must not lead to another path.
  if (/^\.{0,2}$/.test(name) || !(resource.namespaced ? isNamespaceName(namespace) : namespace === "")) {
    throw new StatusError({ code: 404, message: "No object can have this name." }, "Not Found");
  }
  return `${collectionPath(resource, namespace)}/${encodeURIComponent(name)}`;
}
