// Ages as kubectl writes them. The server sends one as text, and no event comes as it grows.

/** @type {Record<string, number>} */
const MS = { s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000, y: 365 * 86_400_000 };

/** @type {[limit: number, major: string, minor?: string][]} Ages below each limit have these units. */
const SCALES = [
  [2 * MS.m, "s"],
  [10 * MS.m, "m", "s"],
  [3 * MS.h, "m"],
  [8 * MS.h, "h", "m"],
  [2 * MS.d, "h"],
  [8 * MS.d, "d", "h"],
  [2 * MS.y, "d"],
  [8 * MS.y, "y", "d"],
];

export class Age {
  /** @param {number} start When it began, as `Date.now` counts. */
  constructor(start) {
    this.start = start;
  }

  /**
   * From text such as `3d4h`. That is rounded, so the object's creation time is used if it agrees.
   * @param {string} text
   * @param {string} creationTimestamp
   * @returns {Age | undefined}
   */
  static parse(text, creationTimestamp) {
    const [, count, major, more = "0", minor = major] = /^(\d+)([smhdy])(?:(\d+)([smhd]))?$/.exec(text) ?? [];
    if (!major) return undefined;
    const latest = Date.now() - Number(count) * MS[major] - Number(more) * MS[minor];
    const created = Date.parse(creationTimestamp);
    return new Age(Math.abs(latest - created) <= MS[minor] + 2 * MS.s ? created : latest);
  }

  toString() {
    const { elapsed, major, minor } = this.#measure();
    const rest = minor ? Math.floor((elapsed % MS[major]) / MS[minor]) : 0;
    return `${Math.floor(elapsed / MS[major])}${major}${rest ? `${rest}${minor}` : ""}`;
  }

  /** How often the text changes, in milliseconds. */
  step() {
    const { major, minor } = this.#measure();
    return MS[minor ?? major];
  }

  #measure() {
    const elapsed = Math.max(0, Date.now() - this.start);
    const [, major, minor] = SCALES.find(([limit]) => elapsed < limit) ?? [0, "y"];
    return { elapsed, major, minor };
  }
}
