//! Requests that outlive their response's head: streams, WebSockets and tunnels.

pub(super) mod ending;
pub(super) mod handshake;
pub(super) mod reply;
pub(super) mod session;
mod socket;
mod tunnel;
pub(super) mod upload;
pub(super) mod watch;

use std::time::Duration;

use super::transport::stalls::PATIENCE;

/// How long a route's stream or session has to finish, once it must.
const GRACE: Duration = Duration::from_secs(2);
