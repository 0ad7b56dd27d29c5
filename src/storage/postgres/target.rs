//! Which server to connect to, read from a URL as libpq reads it.

use std::{borrow::Cow, fmt, time::Duration};

use percent_encoding::percent_decode_str;
use tokio_postgres::{
    Config,
    config::{Host, TargetSessionAttrs},
};

use super::tls::Tls;
use crate::base::error::chain;

/// For each host, so that one that does not answer leaves time for the next.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Clone)]
pub(in crate::storage) struct Target {
    pub(super) config: Config,
    pub(super) tls: Tls,
}

impl Target {
    /// No error quotes the URL, as any part of a malformed one may be a piece of its password.
    pub(in crate::storage) fn parse(url: &str, env: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
            return Err("it must begin with postgres://".into());
        }
        let credentials = url.rsplit_once('@').map_or("", |(credentials, _)| credentials);
        if credentials.contains(['@', '?']) {
            return Err("in a user name, password or parameter, write @ as %40 and ? as %3F".into());
        }
        let (address, query) = url.split_once('?').unwrap_or((url, ""));
        let (ours, theirs): (Vec<_>, Vec<_>) = query
            .split('&')
            .filter(|parameter| !parameter.is_empty())
            .partition(|parameter| Tls::PARAMETERS.contains(&parameter.split('=').next().unwrap_or_default()));
        let mut config: Config = format!("{address}?{}", theirs.join("&")).parse().map_err(|error| {
            if query.contains("password=") { "a parameter is unknown or malformed".into() } else { chain(&error) }
        })?;
        if config.get_hosts().is_empty() {
            return Err("it names no host: write postgres://USER@HOST/DATABASE".into());
        }
        let env = |name: &str| env(name).filter(|value| !value.is_empty());
        let tls = Tls::new(|name| {
            let given = ours.iter().rev().find_map(|parameter| parameter.strip_prefix(name)?.strip_prefix('='));
            let given = given.map(|value| percent_decode_str(value).decode_utf8_lossy()).map(Cow::into_owned);
            given.or_else(|| env(&format!("PG{}", name.to_uppercase())))
        })?;
        let over_network = config.get_hosts().iter().any(|host| matches!(host, Host::Tcp(_)));
        config.ssl_mode(tls.negotiation(over_network));
        if let (None, Some(password)) = (config.get_password(), env("PGPASSWORD")) {
            config.password(password);
        }
        if config.get_application_name().is_none() {
            config.application_name("kube-delegate");
        }
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(CONNECT_TIMEOUT);
        }
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        Ok(Self { config, tls })
    }
}

/// The URL without its password and parameters.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("postgres://")?;
        if let Some(user) = self.config.get_user() {
            write!(f, "{user}@")?;
        }
        for (index, host) in self.config.get_hosts().iter().enumerate() {
            f.write_str(if index == 0 { "" } else { "," })?;
            match host {
                Host::Tcp(host) if host.contains(':') => write!(f, "[{host}]")?,
                Host::Tcp(host) => f.write_str(host)?,
                #[cfg(unix)]
                Host::Unix(path) => write!(f, "{}", path.display())?,
            }
            if let Some(port) = self.config.get_ports().get(index) {
                write!(f, ":{port}")?;
            }
        }
        write!(f, "/{}", self.config.get_dbname().unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use tokio_postgres::config::SslMode;

    use super::*;

    #[test]
    fn the_url_comes_before_the_environment() {
        let env = |name: &str| match name {
            "PGPASSWORD" => Some("from-env".to_owned()),
            "PGSSLMODE" => Some("verify-full".to_owned()),
            _ => None,
        };
        let bare = Target::parse("postgresql://app@[::1]:6000,db/shop", env).unwrap();
        assert_eq!(
            (bare.config.get_password(), bare.config.get_ssl_mode()),
            (Some(&b"from-env"[..]), SslMode::Require)
        );
        assert_eq!(bare.to_string(), "postgres://app@[::1]:6000,db:5432/shop");
        let full = Target::parse("postgres://app:a%40/b@db/shop?sslmode=disable&application_name=x", env).unwrap();
        assert_eq!((full.config.get_password(), full.config.get_ssl_mode()), (Some(&b"a@/b"[..]), SslMode::Disable));
        for url in ["postgres:///shop", "postgres://db?sslmode=on", "postgres://db?sslrootcert=system&sslmode=require"]
        {
            assert!(Target::parse(url, env).is_err(), "{url}");
        }
    }

    #[test]
    fn no_piece_of_a_password_is_shown_however_badly_it_is_escaped() {
        let mut random = fastrand::Rng::with_seed(7);
        let pieces = ["SECRET", "SECRET", "@", ":", "/", "?", "&", "=", "%", "#", ",", "[", " ", "é"];
        for _ in 0..5_000 {
            let password: String = (0..random.usize(1..7)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            for url in [
                format!("postgres://app:{password}@db:5432/shop?sslmode=require"),
                format!("postgres://app@db/shop?password={password}"),
                format!("postgres://db/shop?user=app&password={password}&sslmode=require"),
            ] {
                let shown = Target::parse(&url, |_| None).map_or_else(|problem| problem, |target| target.to_string());
                assert!(!shown.contains("SECRET"), "{url} is shown as {shown}");
            }
        }
    }
}
