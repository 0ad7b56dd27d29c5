//! What every layer uses: errors, encoded objects, names, times, flags, certificates, and the limits on a request.

pub(crate) mod blocking;
pub(crate) mod budget;
pub(crate) mod counters;
pub(crate) mod duration;
pub(crate) mod error;
pub(crate) mod flags;
pub(crate) mod memory;
pub(crate) mod names;
pub(crate) mod object;
pub(crate) mod object_size;
pub(crate) mod quantity;
pub(crate) mod room;
pub(crate) mod timestamp;
pub(crate) mod timing;
pub(crate) mod tls;
pub(crate) mod unsent;
pub(crate) mod weight;
