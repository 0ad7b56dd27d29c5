//! Finding the primary among the hosts, and checking that a connection to it is a session of its own.

use std::{path::Path, time::Duration};

use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio_postgres::{
    Client, Config, SimpleQueryMessage, SimpleQueryRow, error::SqlState, tls::MakeTlsConnect,
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{DEFAULT_SOCKET_FOLDER, Host, Target, passfile, schema};
use crate::{
    base::error::{ServerError, chain},
    storage::location::read_url,
};

/// For the questions that follow a successful connection.
const CHECK_TIMEOUT: Duration = Duration::from_secs(10);

const SESSION_MODE: &str = "connect to PostgreSQL directly, or set the pooler to session mode \
                            (in PgBouncer, pool_mode = session)";

type TlsStream = <MakeRustlsConnect as MakeTlsConnect<tokio_postgres::Socket>>::Stream;

/// The half of a connection that must be polled for its `Client` to get answers.
type Socket = tokio_postgres::Connection<tokio_postgres::Socket, TlsStream>;

#[derive(Default)]
pub(super) struct Learned {
    /// Tried first, so that only one connection waits for a silent host.
    last_used: Mutex<Option<Host>>,
    /// Chosen once, so that a schema which appears later cannot split one storage's connections.
    schema: OnceCell<String>,
}

/// A connection to one address.
pub(super) struct Link {
    pub(super) client: Client,
    pub(super) socket: Socket,
}

struct Primary {
    link: Link,
    /// As the URL has it.
    host: Host,
    /// With the address that answered.
    resolved: Host,
    is_writable: bool,
}

impl Target {
    /// Connects to a primary, with the storage's schema as the whole `search_path`. It never waits for ever.
    ///
    /// A primary that is read-only will do if no host accepts writes. A standby will not: it may lag, and
    /// an object that it has not heard of would get a false 404.
    pub(in crate::storage) async fn connect(&self) -> Result<(Client, Socket), String> {
        let Primary {
            mut link,
            host,
            resolved,
            ..
        } = self.find_primary().await?;
        let prepared = async {
            let first_checks = async {
                self.check_session(&mut link, &resolved).await?;
                schema::find(&mut link).await
            };
            let schema = self.learned.schema.get_or_try_init(|| first_checks).await?;
            schema::enter(&mut link, schema).await
        };
        within(CHECK_TIMEOUT, prepared).await?;
        *self.learned.last_used.lock() = Some(host);
        Ok((link.client, link.socket))
    }

    async fn find_primary(&self) -> Result<Primary, String> {
        let mut hosts = self.hosts.clone();
        if self.in_random_order {
            fastrand::shuffle(&mut hosts);
        }
        let last_used = self.learned.last_used.lock().clone();
        hosts.sort_by_key(|host| Some(host) != last_used.as_ref());

        let mut read_only = None;
        let mut problems = Vec::new();
        for host in &hosts {
            let mut note = |problem: String| {
                problems.push(if hosts.len() > 1 {
                    format!("{host}: {problem}")
                } else {
                    problem
                });
            };
            let addresses = within(self.connect_timeout, resolve(host))
                .await
                .unwrap_or_else(|problem| {
                    note(problem);
                    Vec::new()
                });
            for resolved in addresses {
                match within(self.connect_timeout, self.try_primary(host, resolved)).await {
                    Ok(primary) if primary.is_writable => return Ok(primary),
                    Ok(primary) => read_only = read_only.or(Some(primary)),
                    Err(problem) => note(problem),
                }
            }
        }
        problems.dedup();
        read_only.ok_or_else(|| problems.join("; "))
    }

    async fn try_primary(&self, host: &Host, resolved: Host) -> Result<Primary, String> {
        let mut link = self.open(&resolved).await?;
        let row = link
            .row("SELECT pg_is_in_recovery(), current_setting('transaction_read_only')")
            .await?;
        if text(&row, 0) != "f" {
            return Err(
                "it is a standby, which may lag: name the primary, or every host (@one,two/)"
                    .into(),
            );
        }
        Ok(Primary {
            link,
            host: host.clone(),
            resolved,
            is_writable: text(&row, 1) == "off",
        })
    }

    async fn open(&self, host: &Host) -> Result<Link, String> {
        let mut config = self.current_config()?;
        config.host(&host.name).port(host.port);
        if let Some(address) = host.address {
            config.hostaddr(address);
        }
        self.tls.configure(&mut config, !host.is_socket());
        if config.get_password().is_none()
            && let Some(password) = self.password_in_file(&config, host)?
        {
            config.password(password);
        }
        let connector = self.tls.connector().map_err(|error| chain(&*error))?;
        let (client, socket) = config
            .connect(connector)
            .await
            .map_err(|error| describe(&error))?;
        Ok(Link { client, socket })
    }

    /// With the user and the password that the URL's file has now. Another database needs a restart, and its password
    /// is not sent to this one.
    fn current_config(&self) -> Result<Config, String> {
        let Some(path) = &self.url_file else {
            return Ok(self.config.clone());
        };
        let now = Self::parse(&read_url(path)?, |name| std::env::var(name).ok());
        let now = now
            .map_err(|problem| format!("the URL in {} is not valid: {problem}", path.display()))?;
        let database = |it: &Self| {
            it.config
                .get_dbname()
                .or(it.config.get_user())
                .map(String::from)
        };
        if now.hosts == self.hosts
            && database(&now) == database(self)
            && now.config.get_options() == self.config.get_options()
        {
            return Ok(now.config);
        }
        tracing::warn!(
            "{} names another database now; restart to use it",
            path.display()
        );
        Ok(self.config.clone())
    }

    /// Reads the file anew, so that a changed password needs no restart.
    fn password_in_file(&self, config: &Config, host: &Host) -> Result<Option<String>, String> {
        let read = |path: &Path| std::fs::read_to_string(path);
        let text = match &self.passfile {
            Some(path) => read(path)
                .map_err(|error| ServerError::unreadable(path.display(), &error).to_string())?,
            None => std::env::home_dir()
                .and_then(|home| read(&home.join(".pgpass")).ok())
                .unwrap_or_default(),
        };
        let name = if host.name == DEFAULT_SOCKET_FOLDER {
            "localhost"
        } else {
            &host.name
        };
        let user = config.get_user().unwrap_or_default();
        Ok(passfile::find(
            &text,
            [
                name,
                &host.port.to_string(),
                config.get_dbname().unwrap_or(user),
                user,
            ],
        ))
    }

    /// Behind a pooler in transaction mode, settings and `LISTEN` are lost without any error. Such a pooler
    /// either gives one client's setting to the next, or gives the first client another session.
    async fn check_session(&self, link: &mut Link, host: &Host) -> Result<(), String> {
        const MARK: &str = "SELECT current_setting('kube_delegate.mark', true)";
        let mark = fastrand::u64(..).to_string();
        let mut other = self.open(host).await?;
        link.ask(&format!("SET kube_delegate.mark = '{mark}'"))
            .await?;
        let is_kept = text(&link.row(MARK).await?, 0) == mark;
        let is_shared = text(&other.row(MARK).await?, 0) == mark;
        let is_still_kept = text(&link.row(MARK).await?, 0) == mark;
        other.close().await;
        if is_kept && is_still_kept && !is_shared {
            return Ok(());
        }
        Err(format!(
            "it is behind a pooler in transaction or statement mode, which loses LISTEN and settings: {SESSION_MODE}"
        ))
    }
}

impl Link {
    /// Prepares no statement, so it works behind any pooler.
    pub(super) async fn ask(&mut self, sql: &str) -> Result<Vec<SimpleQueryRow>, String> {
        let messages = tokio::select! {
            biased;
            answer = self.client.simple_query(sql) => answer.map_err(|error| describe(&error))?,
            ended = &mut self.socket => {
                return Err(ended.err().map_or("the connection was closed".into(), |error| describe(&error)));
            }
        };
        let row = |message| {
            if let SimpleQueryMessage::Row(row) = message {
                Some(row)
            } else {
                None
            }
        };
        Ok(messages.into_iter().filter_map(row).collect())
    }

    pub(super) async fn row(&mut self, sql: &str) -> Result<SimpleQueryRow, String> {
        self.ask(sql)
            .await?
            .pop()
            .ok_or_else(|| "it does not answer as PostgreSQL does".into())
    }

    /// Says goodbye, which keeps a complaint out of the database's log.
    async fn close(self) {
        drop(self.client);
        let _ = self.socket.await;
    }
}

/// A column's text, which is empty for NULL.
pub(super) fn text(row: &SimpleQueryRow, column: usize) -> &str {
    row.try_get(column).ok().flatten().unwrap_or_default()
}

/// The host once for each of its addresses, so that each gets its own time to answer.
async fn resolve(host: &Host) -> Result<Vec<Host>, String> {
    if host.address.is_some() || host.is_socket() {
        return Ok(vec![host.clone()]);
    }
    let found = tokio::net::lookup_host((host.name.as_str(), host.port))
        .await
        .map_err(|error| error.to_string())?;
    Ok(found
        .map(|address| Host {
            address: Some(address.ip()),
            ..host.clone()
        })
        .collect())
}

async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, String>>,
) -> Result<T, String> {
    tokio::time::timeout(limit, work)
        .await
        .map_err(|_| format!("there was no answer in {} s", limit.as_secs()))?
}

/// The error on one line, with its cure if one is known. Its detail is left out, since that may quote a row.
pub(in crate::storage::postgres) fn describe(error: &tokio_postgres::Error) -> String {
    let Some(refusal) = error.as_db_error() else {
        return chain(error);
    };
    let message = refusal.message();
    let cure = match *refusal.code() {
        SqlState::DUPLICATE_PSTATEMENT | SqlState::INVALID_SQL_STATEMENT_NAME => SESSION_MODE,
        SqlState::INVALID_CATALOG_NAME => "create it with createdb, or correct the URL",
        SqlState::INSUFFICIENT_PRIVILEGE => {
            "connect as a role that may use the database and owns the kube_delegate tables"
        }
        // PgBouncer's words.
        _ if message.starts_with("unsupported startup parameter") => {
            "the pooler does not pass it on, so take it out of the URL and use ALTER ROLE … SET"
        }
        _ => return message.to_owned(),
    };
    format!("{message}: {cure}")
}
