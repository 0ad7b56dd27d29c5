//! Label and field selectors, as written in a query string.

mod field;
mod label;
mod label_index;

pub use field::{FieldRequirement, FieldSelector};
pub use label::{LabelOperator, LabelRequirement, LabelSelector};

use crate::base::error::{Error, Result};

/// Selectors become cache keys and are evaluated for every object, so their size is bounded.
const MAX_SELECTOR_BYTES: usize = 64 * 1024;

fn check_size(selector: &str) -> Result<()> {
    if selector.len() > MAX_SELECTOR_BYTES {
        return Err(Error::bad_request(format!(
            "a selector may not be longer than {MAX_SELECTOR_BYTES} bytes"
        )));
    }
    Ok(())
}
