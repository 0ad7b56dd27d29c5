use std::{path::PathBuf, time::Duration};

use http::{HeaderName, header::InvalidHeaderName};

use crate::base::{
    duration,
    error::ServerError,
    flags::{self, ArgExt},
    object::non_empty,
};

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Authentication")]
pub(crate) struct AuthenticationOptions {
    /// The cluster that reviews tokens and publishes the client CAs [default: as --kubeconfig]
    #[arg(long, value_name = "FILE")]
    pub authentication_kubeconfig: Option<PathBuf>,

    /// Do not read the ConfigMap kube-system/extension-apiserver-authentication; trust only the CA files given here
    #[arg(long, switch = false)]
    pub authentication_skip_lookup: bool,

    /// Start even if that ConfigMap cannot be read; its CAs are trusted once it can
    #[arg(long, switch = false)]
    pub authentication_tolerate_lookup_failure: bool,

    /// How long to remember the answer to a TokenReview
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration::parse)]
    pub authentication_token_webhook_cache_ttl: Duration,

    /// CAs whose client certificates name a user (CN) and groups (O) [default: the cluster's]
    #[arg(long, value_name = "FILE")]
    pub client_ca_file: Option<PathBuf>,

    /// CAs of front proxies, which name the user in headers; the other --requestheader flags apply only with it
    /// [default: the cluster's]
    #[arg(long, value_name = "FILE")]
    pub requestheader_client_ca_file: Option<PathBuf>,

    /// Common Names that a front proxy may have [default: any]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    requestheader_allowed_names: Vec<String>,

    /// Headers that hold the user's name; the first with a value counts
    #[arg(long, value_name = "HEADERS", value_parser = header, value_delimiter = ',', default_value = "x-remote-user")]
    pub requestheader_username_headers: Vec<HeaderOrNone>,

    /// Headers that hold the user's uid; the first with a value counts
    #[arg(long, value_name = "HEADERS", value_parser = header, value_delimiter = ',')]
    pub requestheader_uid_headers: Vec<HeaderOrNone>,

    /// Headers that hold the user's groups
    #[arg(long, value_name = "HEADERS", value_parser = header, value_delimiter = ',', default_value = "x-remote-group")]
    pub requestheader_group_headers: Vec<HeaderOrNone>,

    /// Prefixes of headers that hold the user's extra values
    #[arg(long, value_name = "PREFIXES", value_parser = header, value_delimiter = ',', default_value = "x-remote-extra-")]
    pub requestheader_extra_headers_prefix: Vec<HeaderOrNone>,
}

/// `None` comes from a flag with nothing after its `=`, which in Go is an empty list.
type HeaderOrNone = Option<HeaderName>;

fn header(name: &str) -> Result<HeaderOrNone, InvalidHeaderName> {
    non_empty(name.trim()).map(str::parse).transpose()
}

impl AuthenticationOptions {
    pub(crate) fn check(&self) -> Result<(), ServerError> {
        if !self.allowed_front_proxies().is_empty() && self.requestheader_client_ca_file.is_none() {
            return Err(ServerError::new(
                "--requestheader-allowed-names needs --requestheader-client-ca-file",
            ));
        }
        Ok(())
    }

    /// None means that any is allowed.
    pub(super) fn allowed_front_proxies(&self) -> &[String] {
        match self.requestheader_allowed_names.as_slice() {
            [only] if only.is_empty() => &[],
            names => names,
        }
    }
}

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Authorization")]
pub(crate) struct AuthorizationOptions {
    /// The cluster that answers SubjectAccessReviews [default: as --kubeconfig]
    #[arg(long, value_name = "FILE")]
    pub authorization_kubeconfig: Option<PathBuf>,

    /// How long to remember that a request was allowed
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration::parse)]
    pub authorization_webhook_cache_authorized_ttl: Duration,

    /// How long to remember that a request was denied
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration::parse)]
    pub authorization_webhook_cache_unauthorized_ttl: Duration,

    /// Paths, other than those of resources, that anyone may call; a final * matches any ending
    #[arg(
        long,
        value_name = "PATHS",
        value_delimiter = ',',
        default_value = "/healthz,/readyz,/livez"
    )]
    pub authorization_always_allow_paths: Vec<String>,
}

impl AuthorizationOptions {
    /// Whether a non-resource request for `path` needs no authorization.
    pub(crate) fn always_allows(&self, path: &str) -> bool {
        let path = path.strip_prefix('/').unwrap_or(path);
        self.authorization_always_allow_paths
            .iter()
            .filter(|allowed| !allowed.is_empty())
            .any(|allowed| {
                let allowed = allowed.strip_prefix('/').unwrap_or(allowed);
                allowed
                    .strip_suffix('*')
                    .map_or(allowed == path, |prefix| path.starts_with(prefix))
            })
    }
}

impl Default for AuthenticationOptions {
    fn default() -> Self {
        flags::parse(&[]).expect("every flag is optional")
    }
}

impl Default for AuthorizationOptions {
    fn default() -> Self {
        flags::parse(&[]).expect("every flag is optional")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn always_allowed_paths_match_exactly_or_by_prefix() {
        let mut options = AuthorizationOptions::default();
        assert!(options.always_allows("/readyz"));
        assert!(!options.always_allows("/readyz/ping") && !options.always_allows("/metrics"));
        options.authorization_always_allow_paths = vec!["readyz/*".into(), String::new()];
        assert!(options.always_allows("/readyz/ping"));
        assert!(!options.always_allows("/readyz") && !options.always_allows("/"));
    }
}
