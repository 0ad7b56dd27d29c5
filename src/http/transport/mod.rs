//! Connections and streams: TLS, HTTP/1.1 and HTTP/2, and clients that stop reading.

pub(super) mod connection;
mod corked;
pub(super) mod leftovers;
pub(super) mod listener;
mod socket;
pub(super) mod stalls;
pub(super) mod streamed;
