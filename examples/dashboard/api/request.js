// Requests to the Kubernetes API, and its refusals.

/** @typedef {{code: number, message?: string}} Status */

/** A connection can die without a word, so no request may take longer than the server would allow it. */
export const REQUEST_LIMIT_MS = 60_000;

/** An answer other than success. */
export class StatusError extends Error {
  /** @type {number} */
  code;
  /** @type {string} */
  reason;
  /** How long the server asks to be left alone. */
  retryAfterMs = 1000;

  /**
   * @param {Status} status
   * @param {string} reason
   */
  constructor(status, reason = "") {
    super(status.message);
    this.code = status.code;
    this.reason = reason;
  }
}

/** @type {(error: unknown, code: number) => boolean} */
export function hasCode(error, code) {
  return error instanceof StatusError && error.code === code;
}

/** @type {(path: string, accept: string, signal: AbortSignal) => Promise<Response>} */
export async function get(path, accept, signal) {
  const response = await fetch(path, {
    headers: { accept },
    cache: "no-store",
    signal: AbortSignal.any([signal, AbortSignal.timeout(REQUEST_LIMIT_MS)]),
  });
  if (response.ok) return response;
  const message = messageIn(await response.text());
  const error = new StatusError({ code: response.status, message }, response.statusText);
  error.retryAfterMs = 1000 * Number(response.headers.get("retry-after")) || error.retryAfterMs;
  throw error;
}

/**
 * Ends early if `signal` aborts. Otherwise, a tab that is out of view sleeps on until it is back.
 * @type {(ms: number, signal: AbortSignal) => Promise<void>}
 */
export async function sleep(ms, signal) {
  if (signal.aborted) return;
  const over = new AbortController();
  await new Promise((wake) => {
    signal.addEventListener("abort", wake, { signal: over.signal });
    setTimeout(() => {
      if (document.hidden) document.addEventListener("visibilitychange", wake, { signal: over.signal });
      else wake(undefined);
    }, ms);
  });
  over.abort();
}

/** @type {(body: string) => string} */
function messageIn(body) {
  try {
    return JSON.parse(body).message ?? body;
  } catch {
    // The proxy and the aggregator answer in plain text.
    return body.trim();
  }
}

/**
 * As `JSON.parse`, except that an integer which a number cannot hold becomes a `bigint`.
 * @template T
 * @param {string} text
 * @returns {T}
 */
export function parseExactly(text) {
  /** @type {(key: string, value: unknown, context?: {source?: string}) => unknown} */
  const revive = (_key, value, { source = "" } = {}) =>
    !Number.isSafeInteger(value) && /^-?\d+$/.test(source) ? BigInt(source) : value;
  // A reviver is slow, and such an integer has at least 16 digits.
  return /[:,[]\s*-?\d{16}/.test(text) ? JSON.parse(text, revive) : JSON.parse(text);
}
