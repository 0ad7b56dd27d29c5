//! Which proxy, if any, leads to the cluster, by [the rules that kubectl follows][rules].
//!
//! [rules]: https://pkg.go.dev/golang.org/x/net/http/httpproxy#Config

use std::net::IpAddr;

use http::Uri;

use crate::base::error::BoxError;

/// A kubeconfig's `proxy-url` is always used. The environment's proxy is used unless the cluster is exempt.
pub(super) fn choose(cluster: &Uri, proxy_url: Option<&str>) -> Result<Option<Uri>, BoxError> {
    let (name, proxy) = match proxy_url.filter(|url| !url.is_empty()) {
        Some(url) => ("proxy-url", url.to_owned()),
        None if is_exempt(cluster, &variable("NO_PROXY")) => return Ok(None),
        None if cluster.scheme_str() == Some("http") => ("HTTP_PROXY", variable("HTTP_PROXY")),
        None => ("HTTPS_PROXY", variable("HTTPS_PROXY")),
    };
    // The URL may hold a password, so no message quotes it.
    let url = match proxy.trim().split_once("://") {
        None if proxy.trim().is_empty() => return Ok(None),
        None => format!("http://{}", proxy.trim()),
        Some(("http" | "https", _)) => proxy.trim().to_owned(),
        Some(_) => return Err(format!("{name} must be an http:// or https:// proxy").into()),
    };
    url.parse()
        .map(Some)
        .map_err(|error| format!("{name} is not a URL: {error}").into())
}

/// A variable's name may be in lower case too.
fn variable(name: &str) -> String {
    let spellings = [name.to_owned(), name.to_lowercase()];
    spellings
        .iter()
        .filter_map(|name| std::env::var(name).ok())
        .find(|value| !value.is_empty())
        .unwrap_or_default()
}

fn is_exempt(cluster: &Uri, no_proxy: &str) -> bool {
    let host = cluster.host().unwrap_or_default().to_lowercase();
    let port = cluster
        .port_u16()
        .unwrap_or(if cluster.scheme_str() == Some("http") {
            80
        } else {
            443
        });
    let is_loopback =
        host == "localhost" || address(&host).is_some_and(|address| address.is_loopback());
    is_loopback
        || no_proxy
            .to_lowercase()
            .split(',')
            .any(|entry| covers(entry.trim(), &host, port))
}

/// An entry that makes no sense covers nothing.
fn covers(entry: &str, host: &str, port: u16) -> bool {
    if entry == "*" {
        return true;
    }
    if let Some((network, bits)) = entry.split_once('/') {
        return shared_bits(network, host)
            .zip(bits.parse().ok())
            .is_some_and(|(shared, bits)| shared >= bits);
    }
    let name = match entry.rsplit_once(':') {
        None => entry,
        Some(_) if address(entry).is_some() => entry,
        Some((name, wanted)) if wanted.parse() == Ok(port) => name,
        Some(_) => return false,
    };
    if let Some(cluster) = address(host) {
        return address(name) == Some(cluster);
    }
    let is_below = |domain: &str| {
        host.strip_suffix(domain)
            .is_some_and(|rest| rest.ends_with('.'))
    };
    match name.strip_prefix("*.").or_else(|| name.strip_prefix('.')) {
        Some(domain) => is_below(domain),
        None => !name.is_empty() && (host == name || is_below(name)),
    }
}

/// How many leading bits two addresses of one family have in common.
fn shared_bits(one: &str, other: &str) -> Option<u32> {
    match (address(one)?, address(other)?) {
        (IpAddr::V4(one), IpAddr::V4(other)) => {
            Some((one.to_bits() ^ other.to_bits()).leading_zeros())
        }
        (IpAddr::V6(one), IpAddr::V6(other)) => {
            Some((one.to_bits() ^ other.to_bits()).leading_zeros())
        }
        _ => None,
    }
}

fn address(host: &str) -> Option<IpAddr> {
    host.trim_start_matches('[')
        .trim_end_matches(']')
        .parse()
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (cluster, exempting, others) in [
            (
                "https://192.0.2.1:6443",
                "192.0.2.1|a,, 192.0.2.0/24,|a,*|192.0.2.1:6443",
                "|,|192.0.2.1:443|.2.1|::/0",
            ),
            (
                "https://[2001:db8::1]",
                "2001:db8::1|2001:db8::/32|[2001:db8::1]:443",
                "2001:db8::2|[2001:db8::1]:1",
            ),
            (
                "https://Api.example.com",
                "example.com|.example.COM|*.example.com:443|<x>,api.example.com",
                "ample.com",
            ),
            (
                "https://example.com",
                "example.com",
                ".example.com|*.example.com|example.com:80|192.0.2.0/24",
            ),
            ("https://127.0.0.1", "|other", ""),
            ("https://localhost:1", "", ""),
        ] {
            let cluster: Uri = cluster.parse().unwrap();
            for no_proxy in exempting.split('|') {
                assert!(
                    is_exempt(&cluster, no_proxy),
                    "{no_proxy} must exempt {cluster}"
                );
            }
            for no_proxy in others.split_terminator('|') {
                assert!(
                    !is_exempt(&cluster, no_proxy),
                    "{no_proxy} must not exempt {cluster}"
                );
            }
        }
    }

    #[test]
    fn any_list_can_be_read_and_no_entry_cancels_another() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces = [
            "a", ".", ":", "[", "]", "/", "*", "1", ",", " ", "é", "::1", "443",
        ];
        for _ in 0..5_000 {
            let noise: String = (0..random.usize(..8))
                .map(|_| random.choice(pieces).unwrap())
                .collect();
            assert!(
                is_exempt(
                    &Uri::from_static("https://a.example"),
                    &format!("{noise},example")
                ),
                "{noise}"
            );
        }
    }

    #[test]
    fn a_bad_proxy_is_named_but_not_quoted() {
        let cluster = Uri::from_static("https://localhost");
        assert_eq!(
            choose(&cluster, Some("proxy:3128")).unwrap().unwrap(),
            "http://proxy:3128/"
        );
        let error = choose(&cluster, Some("socks5://me:hunter2@proxy"))
            .unwrap_err()
            .to_string();
        assert_eq!(error, "proxy-url must be an http:// or https:// proxy");
    }
}
