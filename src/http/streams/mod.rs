//! Requests that outlive their response's head: WebSockets.

pub(super) mod handshake;
mod socket;
pub(super) mod watch;
