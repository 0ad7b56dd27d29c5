// A watch over WebSocket, which says when a collection has changed.
//
// A browser opens only six HTTP/1.1 connections to one address, for all of its tabs, and WebSockets do not count. But a
// page cannot set `Accept` on one, so its events cannot be Tables. They only say that there is something to fetch.

import { REQUEST_LIMIT_MS } from "./request.js";

export class Changes {
  #closed = new AbortController();
  #pending = false;
  #wake = () => {};

  /** Aborts when the socket closes. Until then, the server that accepted it is still running. */
  closed = this.#closed.signal;

  /** @type {Promise<boolean>} Whether the server accepted the watch. A browser does not say why it did not. */
  accepted;

  /**
   * @param {string} path That of a watch, with its query.
   * @param {AbortSignal} signal Closes the socket.
   */
  constructor(path, signal) {
    const socket = new WebSocket(new URL(path, location.origin.replace(/^http/, "ws")));
    const handshake = setTimeout(() => socket.close(), REQUEST_LIMIT_MS);
    this.accepted = new Promise((resolve) => {
      socket.addEventListener("open", () => resolve(true));
      socket.addEventListener("close", () => resolve(false));
    });
    this.accepted.then(() => clearTimeout(handshake));

    socket.addEventListener("message", () => {
      this.#pending = true;
      this.#wake();
    });
    const end = () => {
      socket.close();
      this.#closed.abort();
      this.#wake();
    };
    socket.addEventListener("close", end);
    signal.addEventListener("abort", end, { signal: this.closed });
    document.addEventListener("visibilitychange", () => this.#wake(), { signal: this.closed });
  }

  /**
   * Waits for a change since the last call, or for the socket to close. A tab in view waits no longer than `limitMs`.
   * @param {number} limitMs
   */
  async next(limitMs) {
    if (!this.#pending && !this.closed.aborted) {
      const timer = document.hidden ? undefined : setTimeout(() => this.#wake(), limitMs);
      await new Promise((resolve) => {
        this.#wake = () => resolve(undefined);
      });
      clearTimeout(timer);
    }
    this.#pending = false;
  }
}
