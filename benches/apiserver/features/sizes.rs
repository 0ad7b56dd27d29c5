//! A usual size, and ten times that.

use std::{
    fmt,
    sync::{Arc, LazyLock},
    thread,
};

use crate::{
    size,
    support::ControlPlane,
    table,
    target::{self, Target},
};

pub(super) type Plane = Arc<ControlPlane>;

/// One for each side, which the features share, since they are slow to start.
pub(super) static PLANES: LazyLock<[Plane; 2]> =
    LazyLock::new(|| at_once([(); 2], |()| target::plane()));

#[derive(Clone, Copy)]
pub(super) struct Sizes(pub [u64; 2]);

impl Sizes {
    pub(super) fn usually(usual: u64) -> Self {
        let usual = size::count(usual);
        Self([usual, 10 * usual])
    }

    /// Sets up a side for each size.
    pub(super) fn start<T: Send>(self, start: impl Fn(u64) -> T + Sync) -> [T; 2] {
        at_once(self.0, start)
    }

    /// The same, each with a control plane.
    pub(super) fn serve(self, start: impl Fn(&Plane, u64) -> Target + Sync) -> [Target; 2] {
        at_once([0, 1], |side| start(&PLANES[side], self.0[side]))
    }
}

impl fmt::Display for Sizes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [usual, large] = self.0.map(table::count);
        write!(f, "{usual} or {large}")
    }
}

fn at_once<S: Send, T: Send>(sides: [S; 2], start: impl Fn(S) -> T + Sync) -> [T; 2] {
    let start = &start;
    thread::scope(|scope| {
        let starting = sides.map(|side| scope.spawn(move || start(side)));
        starting.map(|side| side.join().unwrap())
    })
}
