//! What the server says to a sidecar.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// To `/stop`. The containers then start again, and read the ConfigMap.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Stop {
    pub container_ids: Vec<String>,
}

/// To `/params`, which changes settings in the running process.
#[derive(Deserialize, Serialize)]
pub(crate) struct Params {
    pub parameters: BTreeMap<String, String>,
}
