//! How large an object may be, in bytes of JSON. The same limit applies to a request's body.

use super::quantity;

/// kube-apiserver's limit on a body: `MaxRequestBodyBytes` in
/// <https://github.com/kubernetes/apiserver/blob/master/pkg/server/config.go>.
pub(crate) const DEFAULT: usize = 3 << 20;
/// A batch of writes must stay well within the 1 GiB that PostgreSQL takes in one message.
pub(crate) const LARGEST: usize = 128 << 20;

#[derive(clap::Args, Clone, Debug)]
pub(crate) struct ObjectSizeOption {
    /// The largest object, and request body, from 3Mi to 128Mi
    #[arg(long, value_name = "QUANTITY", default_value = "3Mi", value_parser = parse, help_heading = "Limits")]
    pub max_object_size: usize,
}

fn parse(text: &str) -> Result<usize, String> {
    let bytes = quantity::parse_bytes(text)?;
    if (DEFAULT..=LARGEST).contains(&bytes) {
        Ok(bytes)
    } else {
        Err("it must be from 3Mi to 128Mi".into())
    }
}
