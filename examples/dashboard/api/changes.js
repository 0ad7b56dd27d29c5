// A watch over WebSocket, which says when a collection has changed.
//
// A browser opens only six HTTP/1.1 connections to one address, for all of its tabs, and WebSockets do not count.

import { REQUEST_LIMIT_MS } from "./request.js";

/** How often a quiet server is asked whether it is still there. */
export const HEARTBEAT_MS = 4000;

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
   * @param {(message: string) => void} [onMessage] Is given each event.
   */
  constructor(path, signal, onMessage) {
    const socket = new WebSocket(new URL(path, location.origin.replace(/^http/, "ws")));
    const handshake = setTimeout(() => socket.close(), REQUEST_LIMIT_MS);
    this.accepted = new Promise((resolve) => {
      socket.addEventListener("open", () => resolve(true));
      socket.addEventListener("close", () => resolve(false));
    });
    this.accepted.then(() => clearTimeout(handshake));

    socket.addEventListener("message", ({ data }) => {
      onMessage?.(data);
      this.notice();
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

  /** Takes note of a change. */
  notice() {
    this.#pending = true;
    this.#wake();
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
