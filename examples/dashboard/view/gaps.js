// Where two sequences differ, by Myers' algorithm.

/**
 * @typedef {[before: number, after: number]} Place An index into each sequence.
 * @typedef {{start: Place, end: Place}} Gap What lies between the two was removed from one, or added to the other.
 * @typedef {{at: Place, edit?: Gap, earlier?: Trail}} Trail One way to get from the start to `at`.
 */

/** The work grows with the square of this. Past it, all from the first difference to the last is one gap. */
const MOST_EDITS = 200;

/** @type {(before: string[], after: string[]) => Gap[]} */
export function gapsBetween(before, after) {
  /** @type {(place: Place) => Place} */
  const pastEqual = ([i, j]) => {
    while (i < before.length && before[i] === after[j]) [i, j] = [i + 1, j + 1];
    return [i, j];
  };
  const start = pastEqual([0, 0]);
  let [n, m] = [before.length, after.length];
  while (n > start[0] && m > start[1] && before[n - 1] === after[m - 1]) [n, m] = [n - 1, m - 1];

  /** @type {Trail[]} The furthest on each diagonal. */
  let trails = [{ at: start }];
  for (let edits = 0; edits <= MOST_EDITS; edits++) {
    const whole = trails.find(({ at: [i, j] }) => i === before.length && j === after.length);
    if (whole) return gapsOf(whole);
    /** @type {Map<number, {edit: Gap, earlier: Trail}>} */
    const next = new Map();
    /** @type {(earlier: Trail, i: number, j: number) => void} */
    const offer = (earlier, i, j) => {
      if (i > before.length || j > after.length || i <= (next.get(i - j)?.edit.end[0] ?? -1)) return;
      next.set(i - j, { edit: { start: earlier.at, end: [i, j] }, earlier });
    };
    for (const trail of trails) {
      offer(trail, trail.at[0] + 1, trail.at[1]);
      offer(trail, trail.at[0], trail.at[1] + 1);
    }
    trails = [...next.values()].map(({ edit, earlier }) => ({ at: pastEqual(edit.end), edit, earlier }));
  }
  return [{ start, end: [n, m] }];
}

/**
 * Joins the edits that touch.
 * @type {(last: Trail) => Gap[]}
 */
function gapsOf(last) {
  /** @type {Gap[]} */
  const gaps = [];
  for (let trail = last; trail.edit && trail.earlier; trail = trail.earlier) {
    const { start, end } = trail.edit;
    if (gaps[0]?.start[0] === end[0]) gaps[0].start = start;
    else gaps.unshift({ start, end });
  }
  return gaps;
}
