//! What the server says to workers and volume drivers. Every call can be repeated.

use serde::{Deserialize, Serialize};

/// To a worker's `/restore`, which runs the actor unless it is running there already.
#[derive(Deserialize, Serialize)]
pub(crate) struct Restore {
    pub actor: String,
    /// With no snapshot the actor boots afresh.
    pub location: Option<String>,
    pub volume: Option<String>,
}

/// To a worker's `/checkpoint`, which saves and stops the actor, and answers with the location.
#[derive(Deserialize, Serialize)]
pub(crate) struct Checkpoint {
    pub actor: String,
    pub snapshot: String,
}

/// To a driver's `/create`, which answers with the path, and to its `/delete`. Its `/name` takes nothing.
#[derive(Deserialize, Serialize)]
pub(crate) struct VolumeRequest {
    pub volume: String,
}
