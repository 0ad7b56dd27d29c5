// The steps of one timeline that have been read. Only their differences are kept, and not the objects.

import { HistoryReader } from "../api/history.js";
import { hasCode, sleep } from "../api/request.js";
import { difference } from "./difference.js";

/**
 * @import {Resource} from "../api/discovery.js"
 * @import {Change} from "../api/history.js"
 * @import {Line} from "./difference.js"
 * @typedef {{id: string, uid?: string, verb: string, user: string, time: string, lines: Line[]}} Step
 */

const FIRST_PAGES = 2;
/** If the steps on show are further back than this, they are dropped. */
const CATCH_UP_PAGES = 6;
/** So are they after this many new ones, or a panel that is left open would grow without end. */
const MOST_NEW_STEPS = 1000;
const SHORTEST_PAUSE_MS = 250;
const RETRY_MS = 2000;

export class Steps {
  /** @type {Step[]} The newest first. */
  all = [];
  /** @type {unknown} Why the last reading failed, if it did. */
  error;
  wantsOlder = false;
  #isOutdated = false;
  #isReading = false;
  #newSteps = 0;
  /** @type {HistoryReader | undefined} It goes on from the last of `all`. */
  #reader;
  #stopped = new AbortController();
  #resource;
  #key;
  #onChange;

  /**
   * @param {Resource} resource
   * @param {string} key
   * @param {() => void} onChange
   */
  constructor(resource, key, onChange) {
    this.#resource = resource;
    this.#key = key;
    this.#onChange = onChange;
  }

  get hasOlder() {
    return this.#reader?.isAtEnd === false;
  }

  stop() {
    this.#stopped.abort();
  }

  /** Reads the steps that are newer than those it has. */
  refresh() {
    this.#isOutdated = true;
    this.#read();
  }

  /** Reads one more page of older ones. */
  extend() {
    this.wantsOlder = true;
    this.#read();
  }

  /** A request is left to finish, and whatever is asked for meanwhile follows it. */
  async #read() {
    if (this.#isReading) return;
    this.#isReading = true;
    const { signal } = this.#stopped;
    while ((this.#isOutdated || this.wantsOlder) && !signal.aborted) {
      const start = performance.now();
      try {
        await (this.wantsOlder ? this.#readOlder(signal) : this.#readNewer(signal));
        this.error = undefined;
      } catch (error) {
        this.#fail(error);
      }
      if (!signal.aborted) this.#onChange();
      // The longer a reading takes, the less often it is asked for.
      const pause = Math.max(this.error ? RETRY_MS : SHORTEST_PAUSE_MS, 2 * (performance.now() - start));
      if (this.#isOutdated || this.wantsOlder) await sleep(pause, signal);
    }
    this.#isReading = false;
  }

  /** @param {AbortSignal} signal */
  async #readOlder(signal) {
    const changes = this.#reader && this.hasOlder ? await this.#reader.read(signal) : [];
    this.all = [...this.all, ...changes.map(toStep)];
    this.wantsOlder = false;
  }

  /** @param {AbortSignal} signal */
  async #readNewer(signal) {
    this.#isOutdated = false;
    const known = this.#newSteps < MOST_NEW_STEPS ? this.all : [];
    const reader = new HistoryReader(this.#resource, this.#key);
    const fresh = [];
    for (let pages = known.length ? CATCH_UP_PAGES : FIRST_PAGES; pages > 0 && !reader.isAtEnd; pages--) {
      for (const change of await reader.read(signal)) {
        if (idOf(change) === known[0]?.id) {
          this.all = [...fresh, ...known];
          this.#newSteps += fresh.length;
          return;
        }
        fresh.push(toStep(change));
      }
    }
    this.all = fresh;
    this.#newSteps = 0;
    this.#reader = reader;
  }

  /** @param {unknown} error */
  #fail(error) {
    this.error = error;
    if (hasCode(error, 403) || hasCode(error, 404)) {
      this.all = [];
      this.#reader = undefined;
      this.wantsOlder = false;
    } else {
      this.#isOutdated = true;
    }
  }
}

/**
 * It names both states, so a step is another one once the state before it has been erased.
 * @type {(change: Change) => string}
 */
function idOf({ revision, before }) {
  return `${revision.object.metadata.resourceVersion} ${before?.metadata.resourceVersion}`;
}

/** @type {(change: Change) => Step} */
function toStep(change) {
  const { verb, subresource = "", user, time, object } = change.revision;
  const { uid } = object.metadata;
  const before = change.before?.metadata.uid === uid ? change.before : undefined;
  /** @type {Line[]} */
  const lines =
    before || verb === "create"
      ? difference(before, object)
      : [{ kind: "remark", text: "The state before this is not kept." }];
  if (before && verb !== "delete" && !lines.length) lines.push({ kind: "remark", text: "No value changed." });
  return { id: idOf(change), uid, verb: `${verb} ${subresource}`.trim(), user, time, lines };
}
