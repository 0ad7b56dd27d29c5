// Whether the rows can be trusted, and if not, why.

import { StatusError } from "../api/request.js";
import { element, find, setText } from "./dom.js";

/** @typedef {[title: string, ...lines: string[]]} Problem */

/** @type {Date | undefined} When the rows were last known to be current. */
let currentAt;

/**
 * Says that the rows are current.
 * @type {(state: "Live" | "Polling") => void}
 */
export function reportCurrent(state) {
  currentAt = new Date();
  show(state, true, undefined);
}

/**
 * Says that they are not, and makes them look it.
 * @type {(state: string, problem?: Problem) => void}
 */
export function reportStale(state, problem) {
  show(state, false, problem);
}

/** Says that a list is arriving, unless the rows on show are still good. */
export function reportLoading() {
  if (!document.body.classList.contains("current")) reportStale("Loading");
}

/** The rows are gone, so there is no time to give for them. */
export function forgetRows() {
  currentAt = undefined;
}

/** @type {(error: unknown) => Problem} */
export function explain(error) {
  if (error instanceof StatusError) {
    const title = `${error.code} ${error.reason}`.trim();
    if (error.code === 503) return [title, error.message, "The server behind this API is down, or is restarting."];
    // This is all that kubectl proxy says of a server that it cannot reach.
    return [title, error.message || "kubectl proxy cannot reach the server."];
  }
  if (error instanceof DOMException && error.name === "TimeoutError") return NO_ANSWER;
  if (error instanceof TypeError) return ["No connection", "The connection broke, or kubectl proxy is not running."];
  return ["Unexpected answer", String(error)];
}

/** @type {Problem} */
export const NO_ANSWER = ["No answer", "The server is slow, or has stopped."];

/** @type {(state: string, current: boolean, problem: Problem | undefined) => void} */
function show(state, current, problem) {
  setText(find("#state", HTMLElement), state);
  const time = state === "Live" ? undefined : currentAt?.toLocaleTimeString();
  setText(find("#as-of", HTMLElement), time ? `Rows as of ${time}` : "");
  document.body.classList.toggle("current", current);
  document.body.classList.toggle("stale", !current && currentAt !== undefined);

  const alert = find("#problem", HTMLElement);
  const parts = problem?.filter((part) => part) ?? [];
  if (alert.textContent === parts.join("")) return;
  alert.replaceChildren(...parts.map((part, n) => element(n ? "p" : "strong", {}, part)));
}
