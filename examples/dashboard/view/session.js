// Shows one collection until the user chooses another, and starts again after every failure.

import { collectionPath, discover, findResource, fullName, isNamespaceName, namespaces } from "../api/discovery.js";
import { follow } from "../api/follow.js";
import { hasCode, sleep } from "../api/request.js";
import { LiveWindow } from "../api/window.js";
import { choices, choose } from "./address.js";
import { offerNamespaces, offerResources } from "./controls.js";
import { drawCounts } from "./counts.js";
import { find, setText } from "./dom.js";
import { pageCount } from "./entries.js";
import { drawFilters } from "./filters.js";
import { Rows } from "./rows.js";
import { explain, forgetRows, NO_ANSWER, reportCurrent, reportLoading, reportStale } from "./status.js";
import { drawTable } from "./table.js";
import { frameOf } from "./terms.js";
import { drawTimeline } from "./timeline.js";
import { WindowRows } from "./window.js";
import { drawYaml } from "./yaml.js";

/**
 * @import {Resource} from "../api/discovery.js"
 * @import {Listener} from "../api/follow.js"
 * @import {Selection} from "../api/table.js"
 * @import {WindowListener} from "../api/window.js"
 * @import {Problem} from "./status.js"
 * @typedef {{resource: string, deleted: boolean, namespace: string, labels: string}} Wanted
 */

const FIRST_PAUSE_MS = 250;
const LONGEST_PAUSE_MS = 5000;
const POLL_MS = 10_000;
/** After waiting this long for an answer, the rows are taken to be stale. */
const PATIENCE_MS = 4000;
/** A window that comes sooner than this is not announced. */
const LOADING_DELAY_MS = 200;
/** A burst of events is drawn at once. */
const DRAW_DELAY_MS = 100;

export class Session {
  #stopped = new AbortController();
  /** Aborts when the user chooses another window. */
  #moved = new AbortController();
  #wanted;
  /** @type {Resource | undefined} */
  #resource;
  /** @type {boolean | undefined} Whether it has queries, once that is known. */
  #hasQueries;
  /** @type {LiveWindow | undefined} */
  #window;
  /** The window that was asked for last, and the one that is on show. */
  #asked = "";
  #answered = "";
  /** @type {Rows | WindowRows | undefined} */
  #rows;
  /** Whether those rows are a list that is still arriving. */
  #partial = false;
  /** Whether the namespace is known not to exist. */
  #noSuchNamespace = false;
  #drawTimer = 0;
  #patienceTimer = 0;

  /** @param {Wanted} wanted */
  constructor(wanted) {
    this.#wanted = wanted;
    this.#clear();
    reportStale("Connecting");
    this.#run();
  }

  stop() {
    this.#stopped.abort();
    clearTimeout(this.#drawTimer);
    clearTimeout(this.#patienceTimer);
  }

  /** Follows a choice within the collection. */
  update() {
    const resource = this.#resource;
    const isAsking = resource && this.#asked && this.#hasQueries !== false;
    if (isAsking && JSON.stringify(this.#frame(resource)) !== this.#asked) this.#moved.abort();
    this.draw();
  }

  draw() {
    clearTimeout(this.#drawTimer);
    this.#drawTimer = 0;
    const resource = this.#resource;
    document.title = resource ? `${resource.kind} · kube-delegate` : "kube-delegate";
    setText(find("#kind", HTMLElement), resource?.kind ?? "Resources");
    setText(find("#version", HTMLElement), resource ? `${resource.group}/${resource.version}` : "");
    const missing = this.#noSuchNamespace && this.#rows?.size === 0;
    setText(find("#hint", HTMLElement), missing ? `The namespace "${this.#wanted.namespace}" was not found.` : "");
    drawTable(this.#rows);
    drawYaml(resource, this.#rows);
    drawTimeline(resource, this.#rows);
    // A filter that was refused must be there to remove.
    drawFilters(this.#hasQueries ?? choices().filter.length > 0, this.#rows?.columns);
    const counted = resource && this.#hasQueries && this.#rows ? this.#collection(resource) : undefined;
    drawCounts(counted, resource?.verbs.includes("watch") ?? false, () => this.#window?.refresh());
  }

  /** @type {(resource: Resource) => Selection} */
  #collection(resource) {
    return { path: collectionPath(resource, this.#wanted.namespace), labels: this.#wanted.labels };
  }

  /** @param {Resource} resource */
  #frame(resource) {
    return frameOf(this.#collection(resource), resource.namespaced, choices());
  }

  #drawSoon() {
    if (!document.hidden) this.#drawTimer ||= setTimeout(() => this.draw(), DRAW_DELAY_MS);
  }

  #clear() {
    this.#rows = undefined;
    this.#answered = "";
    this.#partial = false;
    forgetRows();
    this.draw();
  }

  /** Says so if the server stays silent. */
  #expectAnswer() {
    clearTimeout(this.#patienceTimer);
    if (this.#stopped.signal.aborted) return;
    this.#patienceTimer = setTimeout(() => reportStale("Not answering", NO_ANSWER), PATIENCE_MS);
  }

  /** The first query of a large resource is slow though nothing is wrong. */
  #expectNewWindow() {
    clearTimeout(this.#patienceTimer);
    const isRefused = find("#problem", HTMLElement).hasChildNodes();
    // A refusal that is tried again stays on show, unless the answer is long in coming.
    this.#patienceTimer = setTimeout(() => reportStale("Loading"), isRefused ? PATIENCE_MS : LOADING_DELAY_MS);
  }

  async #run() {
    let pause = FIRST_PAUSE_MS;
    while (!this.#stopped.signal.aborted) {
      // Another window needs no discovery. Anything else does, since a server that comes back may serve something else.
      const known = this.#moved.signal.aborted ? this.#resource : undefined;
      if (known) pause = FIRST_PAUSE_MS;
      this.#moved = new AbortController();
      const signal = AbortSignal.any([this.#stopped.signal, this.#moved.signal]);
      const start = Date.now();
      let longest = LONGEST_PAUSE_MS;
      try {
        const resource = known ?? (await this.#discover(signal));
        if (resource && (await this.#follow(resource, signal)) === "polling") {
          // However long the list, most of the time is spent idle.
          longest = Math.max(POLL_MS, 10 * (Date.now() - start));
          pause = Math.max(2 * pause, Date.now() - start);
        } else if (Date.now() - start > LONGEST_PAUSE_MS) {
          pause = FIRST_PAUSE_MS;
        }
      } catch (error) {
        if (!signal.aborted) this.#fail(error);
      }
      clearTimeout(this.#patienceTimer);
      // Half of a list would pass for the whole.
      if (this.#partial && !signal.aborted) this.#clear();
      await sleep(Math.min(pause, longest), signal);
      pause = Math.min(2 * pause, longest);
    }
  }

  /**
   * @param {AbortSignal} signal
   * @returns {Promise<Resource | undefined>} Nothing if the choices cannot be shown.
   */
  async #discover(signal) {
    const { resource: name, deleted, namespace } = this.#wanted;
    this.#expectAnswer();
    const catalogue = await discover(name, signal);
    signal.throwIfAborted();
    offerResources(catalogue.resources);
    if (!name && catalogue.resources.length) {
      choose({ resource: fullName(catalogue.resources[0]) }, { replace: true });
      return;
    }
    const owner = catalogue.resources.find((resource) => resource.deleted && fullName(resource.deleted) === name);
    if (owner) {
      choose({ resource: fullName(owner), deleted: true }, { replace: true });
      return;
    }

    const live = findResource(catalogue, name);
    const resource = deleted ? live?.deleted : live;
    this.#resource = resource;
    if (live && !resource) {
      return this.#refuse("Not served", ["No deleted objects", `The deleted objects of "${name}" are not kept.`]);
    }
    if (!resource) {
      const why = name ? `"${name}" is not served here, or cannot be listed.` : "Nothing here can be listed.";
      return this.#refuse("Not served", ["No such resource", why]);
    }
    if (resource.namespaced && namespace && !isNamespaceName(namespace)) {
      const rule =
        'A name has up to 63 lower-case letters, digits and "-", and starts and ends with a letter or digit.';
      return this.#refuse("Invalid choice", [`"${namespace}" cannot be a namespace`, rule]);
    }
    if (resource.namespaced) await this.#readNamespaces(signal);
    return resource;
  }

  /**
   * Follows the chosen window, or every row if the resource has no queries.
   * @param {Resource} resource
   * @param {AbortSignal} signal
   * @returns {Promise<"polling" | undefined>}
   */
  async #follow(resource, signal) {
    const watchable = resource.verbs.includes("watch");
    const withNamespace = resource.namespaced && !this.#wanted.namespace;
    const frame = this.#frame(resource);
    this.#asked = JSON.stringify(frame);
    this.#window = new LiveWindow(frame);
    /** @type {string} */
    let end = await this.#window.follow(watchable, this.#windowListener(withNamespace), signal);
    if (end === "unsupported") {
      this.#hasQueries = false;
      end = await follow(this.#collection(resource), watchable, this.#listener(withNamespace), signal);
    }
    signal.throwIfAborted();
    if (end === "unwatched") {
      reportCurrent("Polling");
      return "polling";
    }
    reportStale(end === "closed" ? "Reconnecting" : "Refreshing");
  }

  /** @param {AbortSignal} signal */
  async #readNamespaces(signal) {
    const names = await namespaces(signal);
    offerNamespaces(names ?? []);
    this.#noSuchNamespace = this.#wanted.namespace !== "" && names?.includes(this.#wanted.namespace) === false;
  }

  /** @type {(withNamespace: boolean) => WindowListener} */
  #windowListener(withNamespace) {
    const rows = new WindowRows(withNamespace);
    return {
      listed: (contents) => {
        this.#hasQueries = true;
        const last = pageCount(contents.total);
        if (choices().page > last) return choose({ page: last }, { replace: true });
        rows.replace(contents);
        this.#rows = rows;
        this.#answered = this.#asked;
        this.draw();
      },
      live: () => reportCurrent("Live"),
      waiting: () => {
        if (this.#answered === this.#asked || this.#hasQueries === false) this.#expectAnswer();
        else this.#expectNewWindow();
      },
      idle: () => clearTimeout(this.#patienceTimer),
    };
  }

  /** @type {(withNamespace: boolean) => Listener} */
  #listener(withNamespace) {
    /** @type {Rows | undefined} */
    let rows;
    return {
      page: (columns, page) => {
        rows ??= new Rows(columns, withNamespace);
        rows.addAll(page);
        // The first list appears as it arrives. A later one takes its place only once it is whole.
        this.#rows ??= rows;
        this.#partial = this.#rows === rows;
        if (this.#partial) this.#drawSoon();
        reportLoading();
      },
      listed: () => {
        this.#rows = rows;
        this.#partial = false;
        this.draw();
      },
      put: (row) => {
        rows?.put(row);
        this.#drawSoon();
      },
      remove: (row) => {
        rows?.remove(row);
        this.#drawSoon();
      },
      live: () => reportCurrent("Live"),
      waiting: () => this.#expectAnswer(),
      idle: () => clearTimeout(this.#patienceTimer),
    };
  }

  /** @param {unknown} error */
  #fail(error) {
    const problem = explain(error);
    if (hasCode(error, 401) || hasCode(error, 403)) {
      const everywhere = hasCode(error, 403) && this.#resource?.namespaced && !this.#wanted.namespace;
      const advice = everywhere ? "If you have access to one namespace, enter its name above." : "";
      this.#refuse("Not allowed", [...problem, advice]);
    } else if (hasCode(error, 400)) {
      this.#refuse("Invalid choice", problem);
    } else {
      reportStale("Reconnecting", problem);
    }
  }

  /** @type {(state: string, problem: Problem) => undefined} */
  #refuse(state, problem) {
    this.#clear();
    reportStale(state, problem);
  }
}
