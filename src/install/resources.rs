//! The container's requests and limits, which are written as for `kubectl set resources`.

use std::str::FromStr;

use serde_json::{Value, json};

use crate::base::{error::ServerError, quantity};

const RESOURCES: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];
const DEFAULT_REQUESTS: [(&str, &str); 2] = [("cpu", "100m"), ("memory", "1Gi")];

/// `memory=1Gi`.
#[derive(Clone, Debug)]
pub(crate) struct Amount {
    resource: String,
    quantity: String,
}

impl FromStr for Amount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (resource, quantity) = text
            .trim()
            .split_once('=')
            .ok_or("write NAME=QUANTITY, such as memory=1Gi")?;
        if !RESOURCES.contains(&resource) {
            return Err(format!("the name must be one of {}", RESOURCES.join(", ")));
        }
        quantity::parse_flag(quantity)?;
        Ok(Self {
            resource: resource.into(),
            quantity: quantity.into(),
        })
    }
}

/// Kubernetes refuses a request above its limit, so a default request gives way to a lower limit.
pub(super) fn requirements(requests: &[Amount], limits: &[Amount]) -> Result<Value, ServerError> {
    let mut requirements = json!({});
    for resource in RESOURCES {
        let limit = last_for(resource, limits);
        let amount = |text: &str| quantity::parse_flag(text).map(|amount| amount.nanos);
        let exceeded = |request: &str| limit.filter(|limit| amount(request) > amount(limit));
        let request = last_for(resource, requests);
        if let Some(limit) = request.and_then(exceeded) {
            return Err(ServerError::new(format!(
                "--requests asks for more {resource} than its limit, {limit}"
            )));
        }
        let default = DEFAULT_REQUESTS.iter().find(|(name, _)| *name == resource);
        if let Some(request) =
            request.or(default.map(|&(_, default)| exceeded(default).unwrap_or(default)))
        {
            requirements["requests"][resource] = request.into();
        }
        if let Some(limit) = limit {
            requirements["limits"][resource] = limit.into();
        }
    }
    Ok(requirements)
}

fn last_for<'a>(resource: &str, amounts: &'a [Amount]) -> Option<&'a str> {
    amounts
        .iter()
        .rfind(|amount| amount.resource == resource)
        .map(|amount| amount.quantity.as_str())
}
