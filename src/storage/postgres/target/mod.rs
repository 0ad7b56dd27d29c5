//! Which database to use, read from a connection string as libpq reads it, and how to reach it.

mod connect;
mod conninfo;
mod parameters;
mod passfile;
mod schema;
#[cfg(test)]
mod tests;

use std::{fmt, net::IpAddr, path::PathBuf, sync::Arc, time::Duration};

use tokio_postgres::{Config, config::ChannelBinding};

pub(super) use self::{connect::describe, parameters::Parameters};
use super::tls::Tls;

const DEFAULT_PORT: u16 = 5432;
/// Where the packages of Debian and Red Hat put the server's socket.
const DEFAULT_SOCKET_FOLDER: &str = "/var/run/postgresql";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Shorter, when there is another host to try.
const CONNECT_TIMEOUT_AMONG_SEVERAL: Duration = Duration::from_secs(4);

/// Clones share what the first connection found out.
#[derive(Clone)]
pub(in crate::storage) struct Target {
    hosts: Vec<Host>,
    /// All that is the same for every host.
    config: Config,
    tls: Tls,
    passfile: Option<PathBuf>,
    /// Where the URL came from, and may have another password by the next connection.
    pub url_file: Option<PathBuf>,
    /// For each address, from the first packet until it has answered a query.
    connect_timeout: Duration,
    in_random_order: bool,
    learned: Arc<connect::Learned>,
}

#[derive(Clone, PartialEq)]
struct Host {
    /// A DNS name, an IP address, or the folder of a Unix socket.
    name: String,
    /// `hostaddr`, which saves looking the name up.
    address: Option<IpAddr>,
    port: u16,
}

impl Target {
    /// Whether `text` is a connection string without a scheme, such as `host=db dbname=shop`.
    pub(in crate::storage) fn has_keywords(text: &str) -> bool {
        conninfo::has_keywords(text)
    }

    /// No error quotes a value, as any part of a malformed URL may be a piece of its password.
    pub(in crate::storage) fn parse(
        text: &str,
        env: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, String> {
        let text = text.trim_start_matches('\u{FEFF}').trim_ascii();
        let parameters = Parameters::new(conninfo::parse(text)?, env)?;
        let hosts = hosts(&parameters)?;
        let connect_timeout = match parameters.positive("connect_timeout")? {
            Some(seconds) => Duration::from_secs(seconds.into()),
            None if hosts.len() > 1 => CONNECT_TIMEOUT_AMONG_SEVERAL,
            None => CONNECT_TIMEOUT,
        };
        let sessions = [
            ("any", true),
            ("primary", true),
            ("read-write", true),
            ("prefer-standby", false),
            ("read-only", false),
        ];
        if parameters.choice("target_session_attrs", &sessions)? == Some(false) {
            tracing::warn!(
                "target_session_attrs is taken as primary: the server writes, and a standby may lag"
            );
        }
        let in_random_order = parameters.choice(
            "load_balance_hosts",
            &[("disable", false), ("random", true)],
        )?;
        Ok(Self {
            hosts,
            config: config(&parameters)?,
            tls: Tls::new(&parameters)?,
            passfile: parameters.get("passfile").map(PathBuf::from),
            url_file: None,
            connect_timeout,
            in_random_order: in_random_order.unwrap_or(false),
            learned: Arc::default(),
        })
    }
}

fn hosts(parameters: &Parameters) -> Result<Vec<Host>, String> {
    let names = parameters.list("host");
    let addresses = parameters.list("hostaddr");
    let ports = parameters.list("port");
    let count = names.len().max(addresses.len()).max(1);
    if !names.is_empty() && !addresses.is_empty() && names.len() != addresses.len() {
        return Err("hostaddr must have one address for each host".into());
    }
    if ports.len() > 1 && ports.len() != count {
        return Err("port must be one number, or one for each host".into());
    }
    let host = |index: usize| -> Result<Host, String> {
        let address: Option<IpAddr> = match addresses.get(index).copied().unwrap_or_default() {
            "" => None,
            text => Some(text.parse().map_err(|_| "hostaddr must be an IP address")?),
        };
        let port = match ports
            .get(index)
            .or(ports.first())
            .copied()
            .unwrap_or_default()
        {
            "" => DEFAULT_PORT,
            text => text
                .parse()
                .ok()
                .filter(|port| *port > 0)
                .ok_or("port must be a number from 1 to 65535")?,
        };
        let name = match names.get(index).copied().unwrap_or_default() {
            "" => address.map_or(DEFAULT_SOCKET_FOLDER.into(), |address| address.to_string()),
            name if name.starts_with('@') => {
                return Err("host is refused: abstract sockets are not supported".into());
            }
            name => name.to_owned(),
        };
        Ok(Host {
            name,
            address,
            port,
        })
    };
    (0..count).map(host).collect()
}

fn config(parameters: &Parameters) -> Result<Config, String> {
    let mut config = Config::new();
    if let Some(user) = parameters.get("user") {
        config.user(user);
    }
    if let Some(password) = parameters.get("password") {
        config.password(password);
    }
    if let Some(database) = parameters.get("dbname") {
        config.dbname(database);
    }
    if let Some(options) = parameters.get("options") {
        config.options(options);
    }
    let application = parameters
        .get("application_name")
        .or(parameters.get("fallback_application_name"));
    config.application_name(application.unwrap_or("kube-delegate"));

    let bindings = [
        ("disable", ChannelBinding::Disable),
        ("prefer", ChannelBinding::Prefer),
        ("require", ChannelBinding::Require),
    ];
    if let Some(binding) = parameters.choice("channel_binding", &bindings)? {
        config.channel_binding(binding);
    }
    config.keepalives(parameters.integer("keepalives")? != Some(0));
    if let Some(seconds) = parameters.positive("keepalives_idle")? {
        config.keepalives_idle(Duration::from_secs(seconds.into()));
    }
    if let Some(seconds) = parameters.positive("keepalives_interval")? {
        config.keepalives_interval(Duration::from_secs(seconds.into()));
    }
    if let Some(count) = parameters.positive("keepalives_count")? {
        config.keepalives_retries(count);
    }
    if let Some(milliseconds) = parameters.positive("tcp_user_timeout")? {
        config.tcp_user_timeout(Duration::from_millis(milliseconds.into()));
    }
    Ok(config)
}

impl Host {
    fn is_socket(&self) -> bool {
        self.address.is_none() && self.name.starts_with('/')
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, port, .. } = self;
        if name.contains(':') {
            write!(f, "[{name}]:{port}")
        } else {
            write!(f, "{name}:{port}")
        }
    }
}

/// The URL without its password and parameters.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("postgres://")?;
        if let Some(user) = self.config.get_user() {
            write!(f, "{user}@")?;
        }
        let hosts: Vec<_> = self.hosts.iter().map(Host::to_string).collect();
        write!(
            f,
            "{}/{}",
            hosts.join(","),
            self.config.get_dbname().unwrap_or_default()
        )
    }
}
