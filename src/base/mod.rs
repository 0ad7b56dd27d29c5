//! What every layer uses: errors, encoded objects, names, times, flags and certificates.

pub(crate) mod counters;
pub(crate) mod duration;
pub(crate) mod error;
pub(crate) mod flags;
pub(crate) mod names;
pub(crate) mod object;
pub(crate) mod object_size;
pub(crate) mod quantity;
pub(crate) mod timestamp;
pub(crate) mod tls;
pub(crate) mod work;
