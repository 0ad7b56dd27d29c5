//! The names in a certificate: whether one is the server's, and whether its issuers allow them.

use std::net::IpAddr;

use rustls::pki_types::ServerName;
use x509_parser::{
    certificate::X509Certificate,
    extensions::{GeneralName, GeneralSubtree, NameConstraints},
};

use super::chain::malformed;

const V4_MAPPED_PREFIX: [u8; 12] = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff];

/// Only the subject alternative names count, and never the Common Name.
pub(super) fn check_host(leaf: &X509Certificate<'_>, host: &ServerName<'_>) -> Result<(), String> {
    let is_host = |name: &GeneralName<'_>| match (name, host) {
        (GeneralName::DNSName(pattern), ServerName::DnsName(host)) => {
            matches_host(pattern, host.as_ref())
        }
        (GeneralName::IPAddress(bytes), ServerName::IpAddress(host)) => address(bytes)
            .is_some_and(|address| address.to_canonical() == IpAddr::from(*host).to_canonical()),
        _ => false,
    };
    if alternative_names(leaf)?.iter().any(is_host) {
        return Ok(());
    }
    Err(format!(
        "x509: certificate has no subject alternative name for {}",
        host.to_str()
    ))
}

/// A wildcard stands for the whole of the first label.
fn matches_host(pattern: &str, host: &str) -> bool {
    let relative = host.strip_suffix('.').unwrap_or(host);
    match pattern.strip_prefix("*.") {
        Some(parent) => relative
            .split_once('.')
            .is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(parent)),
        None => pattern.eq_ignore_ascii_case(relative) || pattern.eq_ignore_ascii_case(host),
    }
}

fn address(bytes: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from))
        .ok()
}

fn alternative_names<'a>(
    certificate: &'a X509Certificate<'a>,
) -> Result<&'a [GeneralName<'a>], String> {
    let extension = certificate.subject_alternative_name().map_err(malformed)?;
    Ok(extension.map_or(&[], |extension| &extension.value.general_names))
}

/// Mail addresses and URIs identify nobody here, so constraints on them hold whatever they say.
pub(super) fn can_enforce(constraints: &NameConstraints<'_>) -> bool {
    use GeneralName::{DNSName, IPAddress, RFC822Name, URI};
    let mut subtrees = constraints
        .permitted_subtrees
        .iter()
        .chain(&constraints.excluded_subtrees)
        .flatten();
    subtrees.all(|subtree| {
        matches!(
            subtree.base,
            DNSName(_) | IPAddress(_) | RFC822Name(_) | URI(_)
        )
    })
}

/// A name must be in no excluded subtree, and in a permitted one if there are any of its kind.
pub(super) fn check_constraints(
    certificate: &X509Certificate<'_>,
    constraints: &NameConstraints<'_>,
) -> Result<(), String> {
    for name in alternative_names(certificate)? {
        let verdicts = |subtrees: &Option<Vec<GeneralSubtree<'_>>>| -> Vec<bool> {
            subtrees
                .iter()
                .flatten()
                .filter_map(|subtree| is_within(name, &subtree.base))
                .collect()
        };
        let permitted = verdicts(&constraints.permitted_subtrees);
        let is_permitted = permitted.is_empty() || permitted.contains(&true);
        let is_excluded = verdicts(&constraints.excluded_subtrees).contains(&true)
            || constraints
                .excluded_subtrees
                .iter()
                .flatten()
                .any(|subtree| stands_for(name, &subtree.base));
        if !is_permitted || is_excluded {
            return Err(
                "x509: a root or intermediate certificate is not authorized to sign for this name"
                    .into(),
            );
        }
    }
    Ok(())
}

/// A wildcard is in no subtree of one host, and yet stands for that host.
fn stands_for(name: &GeneralName<'_>, subtree: &GeneralName<'_>) -> bool {
    matches!((name, subtree), (GeneralName::DNSName(name), GeneralName::DNSName(host)) if matches_host(name, host))
}

/// `None` if the subtree is for another kind of name.
fn is_within(name: &GeneralName<'_>, subtree: &GeneralName<'_>) -> Option<bool> {
    match (name, subtree) {
        (GeneralName::DNSName(name), GeneralName::DNSName(domain)) => {
            let name = name.trim_end_matches('.').to_ascii_lowercase();
            let before = name.strip_suffix(&domain.to_ascii_lowercase());
            let is_on_boundary = |before: &str| {
                before.is_empty() || before.ends_with('.') || domain.starts_with('.')
            };
            Some(domain.is_empty() || before.is_some_and(is_on_boundary))
        }
        (GeneralName::IPAddress(address), GeneralName::IPAddress(range)) => {
            let (network, mask) = range.split_at(range.len() / 2);
            // An IPv4 address that is written as IPv6 names the same host.
            let as_v4 = address
                .strip_prefix(&V4_MAPPED_PREFIX[..])
                .filter(|_| network.len() == 4);
            let address: &[u8] = as_v4.unwrap_or(address);
            let mut bytes = address.iter().zip(network).zip(mask);
            Some(address.len() == network.len() && bytes.all(|((a, b), mask)| a & mask == b & mask))
        }
        _ => None,
    }
}
