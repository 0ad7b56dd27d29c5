//! URLs as Go reads them, which is neither RFC 3986 nor what browsers do.

/// The parts of an absolute URL or an absolute path, still escaped.
#[derive(Default)]
pub(crate) struct Uri<'a> {
    pub scheme: &'a str,
    /// With the port, if there is one.
    pub host: &'a str,
    pub path: &'a str,
    pub query: &'a str,
}

impl<'a> Uri<'a> {
    /// Reads what could be the target of a request: `https://example.com/a?b`, `/a` or `mailto:a`.
    pub(crate) fn parse(text: &'a str) -> Option<Self> {
        if text.bytes().any(|c| c.is_ascii_control()) {
            return None;
        }
        if text == "*" {
            return Some(Self {
                path: text,
                ..Self::default()
            });
        }
        let is_scheme = |scheme: &str| {
            scheme.starts_with(|c: char| c.is_ascii_alphabetic())
                && scheme
                    .bytes()
                    .all(|c| c.is_ascii_alphanumeric() || b"+-.".contains(&c))
        };
        let (scheme, rest) = text
            .split_once(':')
            .filter(|(scheme, _)| is_scheme(scheme))
            .unwrap_or(("", text));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        if !rest.starts_with('/') {
            return (!scheme.is_empty()).then_some(Self {
                scheme,
                query,
                ..Self::default()
            });
        }
        let (authority, path) = match rest.strip_prefix("//") {
            Some(rest) if !scheme.is_empty() => rest.split_at(rest.find('/').unwrap_or(rest.len())),
            _ => ("", rest),
        };
        let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
        let user_is_valid = user
            .bytes()
            .all(|c| c.is_ascii_alphanumeric() || b"-._:~!$&'()*+,;=%@".contains(&c));
        (user_is_valid && is_escaped(user) && is_host(host) && is_escaped(path)).then_some(Self {
            scheme,
            host,
            path,
            query,
        })
    }

    /// The host without brackets, and the port.
    pub(crate) fn host_and_port(&self) -> (&'a str, &'a str) {
        let (name, port) = self
            .host
            .rsplit_once(':')
            .filter(|(_, port)| is_port(port))
            .unwrap_or((self.host, ""));
        (
            name.strip_prefix('[')
                .and_then(|name| name.strip_suffix(']'))
                .unwrap_or(name),
            port,
        )
    }
}

fn is_host(host: &str) -> bool {
    let port_is_valid = match host.strip_prefix('[') {
        Some(rest) => rest.rsplit_once(']').is_some_and(|(address, after)| {
            let address = address
                .split_once("%25")
                .map_or(address, |(address, _zone)| address);
            address.parse::<std::net::Ipv6Addr>().is_ok()
                && (after.is_empty() || after.strip_prefix(':').is_some_and(is_port))
        }),
        None => host.rsplit_once(':').is_none_or(|(_, port)| is_port(port)),
    };
    // Only what is not ASCII may be escaped in a host, and the `%` before a zone.
    let may_be_escaped =
        |escape: &str| escape.starts_with("25") || escape.as_bytes().first() >= Some(&b'8');
    port_is_valid
        && is_escaped(host)
        && host.split('%').skip(1).all(may_be_escaped)
        && host.bytes().all(|c| {
            !c.is_ascii() || c.is_ascii_alphanumeric() || b"-._~!$&'()*+,;=:[]<>\"%".contains(&c)
        })
}

fn is_port(port: &str) -> bool {
    port.bytes().all(|c| c.is_ascii_digit())
}

fn is_escaped(text: &str) -> bool {
    text.split('%').skip(1).all(|rest| {
        rest.as_bytes()
            .get(..2)
            .is_some_and(|hex| hex.iter().all(u8::is_ascii_hexdigit))
    })
}
