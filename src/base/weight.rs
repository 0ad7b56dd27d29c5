//! What JSON weighs once it is parsed. For real objects that is 3 to 15 times the text, and at worst 130 times.

use memchr::memchr2;
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::{
    blocking,
    budget::{self, Use},
    error::{Error, Result},
    memory::TRY_LATER,
    timing,
};

/// What serde_json allocates for a map with a few fields, for a short list, and for a field or an item.
pub(crate) const MAP_BYTES: usize = 640;
const LIST_BYTES: usize = 128;
const ITEM_BYTES: usize = 64;

/// An object may weigh this many times the limit on its size.
const LIMIT_PER_BYTE: usize = 88;
/// Twice what a real object of the default largest size can weigh, in all and for each of its bytes.
const DENSE_FROM_BYTES: usize = 96 << 20;
pub(crate) const DENSE_PER_BYTE: usize = 32;
/// No text weighs more for each of its bytes.
const MOST_PER_BYTE: usize = MAP_BYTES;

/// For what reads have parsed at one moment. A heavier object is parsed alone, if the budget has room.
const PARSED_BY_READS: usize = 32 << 20;
/// Parsing less than this keeps its thread, so the threads bound how much is parsed at once.
const UNWEIGHED_BYTES: usize = 16 << 10;

pub(crate) fn limit(max_object_bytes: usize) -> usize {
    max_object_bytes.saturating_mul(LIMIT_PER_BYTE)
}

pub(crate) fn of(json: &[u8]) -> usize {
    let (mut weight, mut at) = (json.len(), 0);
    while let Some(byte) = json.get(at) {
        at += 1;
        match byte {
            b'{' if json.get(at) != Some(&b'}') => weight += MAP_BYTES,
            b'[' if json.get(at) != Some(&b']') => weight += LIST_BYTES,
            b',' => weight += ITEM_BYTES,
            b'"' => at = end_of_string(json, at),
            _ => {}
        }
    }
    weight
}

/// A short text need not be looked at.
pub(crate) fn is_over(json: &[u8], limit: usize) -> bool {
    json.len().saturating_mul(MOST_PER_BYTE) > limit && of(json) > limit
}

/// Whether a read should do without parsing `json`. A write of such an object holds two trees, which leaves no room for a third.
pub(crate) fn is_too_dense_to_read(json: &[u8]) -> bool {
    is_over(
        json,
        DENSE_FROM_BYTES.max(json.len().saturating_mul(DENSE_PER_BYTE)),
    )
}

fn end_of_string(json: &[u8], mut at: usize) -> usize {
    while let Some(found) = json.get(at..).and_then(|rest| memchr2(b'"', b'\\', rest)) {
        at += found + 1;
        if json[at - 1] == b'"' {
            return at;
        }
        at += 1;
    }
    json.len()
}

/// Runs a step of a read that parses all of `json`, and keeps nothing parsed. Steps must not be nested.
///
/// The wait blocks a thread. It always ends, since those who are waited for wait for nothing.
pub(crate) fn while_parsed<T>(json: &[u8], step: impl FnOnce() -> Result<T>) -> Result<T> {
    static PARSED: Mutex<usize> = Mutex::new(0);
    /// Held by the one who waits, so that lighter objects do not keep overtaking a heavy one.
    static TURN: Mutex<()> = Mutex::new(());
    static FREED: Condvar = Condvar::new();
    struct Taken(usize);
    impl Drop for Taken {
        fn drop(&mut self) {
            *PARSED.lock() -= self.0;
            FREED.notify_all();
        }
    }

    if json.len() < UNWEIGHED_BYTES {
        return step();
    }
    let weight = of(json);
    let has_room = |parsed: usize| parsed == 0 || parsed + weight <= PARSED_BY_READS;
    let is_slow = weight > PARSED_BY_READS / 64 || TURN.is_locked() || !has_room(*PARSED.lock());
    blocking::if_slow(is_slow, || {
        let turn = TURN.lock();
        let mut parsed = PARSED.lock();
        FREED.wait_while(&mut parsed, |parsed| !has_room(*parsed));
        *parsed += weight;
        drop(parsed);
        MutexGuard::unlock_fair(turn);
        let _taken = Taken(weight);
        // A write has reserved for its own reply, and may no longer be refused.
        let needs_budget = weight > PARSED_BY_READS && !timing::has_begun_write();
        let _held = match needs_budget.then(|| budget::of_process().try_hold(Use::Work, weight)) {
            Some(None) => return Err(Error::too_many_requests(TRY_LATER)),
            held => held,
        };
        step()
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn random_value(random: &mut fastrand::Rng, depth: u8) -> (Value, usize) {
        let text = |random: &mut fastrand::Rng| {
            String::from_iter(
                (0..random.u8(..5)).filter_map(|_| random.choice(['{', '[', ',', '"', '\\', 'é'])),
            )
        };
        let (kind, length) = (random.u8(..3), random.usize(..3));
        if depth == 0 || kind == 0 {
            return (json!(text(random)), 0);
        }
        let parts = Vec::from_iter((0..length).map(|_| random_value(random, depth - 1)));
        let inside = parts.iter().map(|(_, weight)| weight).sum::<usize>();
        let own = [0, LIST_BYTES, MAP_BYTES][usize::from(kind) * length.min(1)];
        let values = parts.into_iter().map(|(value, _)| value);
        let value = match kind {
            1 => values.collect(),
            _ => values
                .enumerate()
                .map(|(n, it)| (format!("{n}{}", text(random)), it))
                .collect(),
        };
        (value, own + inside + length.saturating_sub(1) * ITEM_BYTES)
    }

    #[test]
    fn only_what_is_outside_strings_adds_weight() {
        let mut random = fastrand::Rng::with_seed(25);
        for _ in 0..5_000 {
            let (value, weight) = random_value(&mut random, 4);
            let json = value.to_string().into_bytes();
            assert_eq!(of(&json), json.len() + weight, "{value}");
            assert!(of(&json[..random.usize(..json.len())]) <= of(&json) + MAP_BYTES);
        }
    }
}
