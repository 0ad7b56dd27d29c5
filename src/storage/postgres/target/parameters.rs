//! libpq's parameters: which there are, where their values come from, and which cannot be honoured.
//!
//! The list: <https://www.postgresql.org/docs/current/libpq-connect.html#LIBPQ-PARAMKEYWORDS>

use std::collections::BTreeMap;

use super::conninfo::Pairs;

/// Each keyword, and the environment variable that stands in for it.
const KEYWORDS: &[(&str, Option<&str>)] = &[
    ("application_name", Some("PGAPPNAME")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("client_encoding", None),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("dbname", Some("PGDATABASE")),
    ("fallback_application_name", None),
    ("gssdelegation", None),
    ("gssencmode", Some("PGGSSENCMODE")),
    ("gsslib", None),
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("keepalives", None),
    ("keepalives_count", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("keepalives_retries", None),
    ("krbsrvname", None),
    ("load_balance_hosts", Some("PGLOADBALANCEHOSTS")),
    ("max_protocol_version", None),
    ("min_protocol_version", None),
    ("oauth_client_id", None),
    ("oauth_client_secret", None),
    ("oauth_issuer", None),
    ("oauth_scope", None),
    ("options", Some("PGOPTIONS")),
    ("passfile", Some("PGPASSFILE")),
    ("password", Some("PGPASSWORD")),
    ("port", Some("PGPORT")),
    ("replication", None),
    ("require_auth", Some("PGREQUIREAUTH")),
    ("requirepeer", Some("PGREQUIREPEER")),
    ("requiressl", None),
    ("scram_client_key", None),
    ("scram_server_key", None),
    ("service", Some("PGSERVICE")),
    ("ssl", None),
    ("ssl_max_protocol_version", Some("PGSSLMAXPROTOCOLVERSION")),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslcertmode", Some("PGSSLCERTMODE")),
    ("sslcompression", None),
    ("sslcrl", Some("PGSSLCRL")),
    ("sslcrldir", Some("PGSSLCRLDIR")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslkeylogfile", None),
    ("sslmode", Some("PGSSLMODE")),
    ("sslnegotiation", Some("PGSSLNEGOTIATION")),
    ("sslpassword", None),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslsni", Some("PGSSLSNI")),
    ("target_session_attrs", None),
    ("tcp_user_timeout", None),
    ("user", Some("PGUSER")),
];

/// These choose which data is served. A variable that was set for another program must not lead a URL
/// that has a host to some other, empty database.
const CHOOSE_THE_DATA: [&str; 7] = [
    "dbname", "host", "hostaddr", "options", "port", "service", "user",
];

pub(super) fn is_known(keyword: &str) -> bool {
    KEYWORDS.iter().any(|(known, _)| *known == keyword)
}

/// The value of each parameter that has one. Not `Debug`, since one is the password.
pub(in crate::storage::postgres) struct Parameters(BTreeMap<String, String>);

impl Parameters {
    pub(super) fn new(pairs: Pairs, env: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let mut values = BTreeMap::new();
        for (keyword, value) in pairs {
            let (keyword, value) = current_spelling(keyword, value)?;
            values.insert(keyword, value);
        }
        values.retain(|_, value: &mut String| !value.is_empty());

        let names_a_host = values.contains_key("host");
        for (keyword, variable) in KEYWORDS {
            let Some(variable) = variable.filter(|_| !values.contains_key(*keyword)) else {
                continue;
            };
            let Some(value) = env(variable) else { continue };
            // A Secret that was made from a file brings the file's byte order mark and final newline.
            let value = value
                .trim_start_matches('\u{FEFF}')
                .trim_end_matches(['\r', '\n']);
            if value.is_empty() {
                continue;
            }
            if names_a_host && CHOOSE_THE_DATA.contains(keyword) {
                tracing::warn!(
                    "{variable} is not read, since the PostgreSQL URL names a host; put {keyword} in the URL"
                );
                continue;
            }
            values.insert((*keyword).to_owned(), value.to_owned());
        }
        for (keyword, value) in &values {
            if let Some(why) = refusal(keyword, value) {
                return Err(format!("{keyword} is refused: {why}"));
            }
        }
        Ok(Self(values))
    }

    pub(in crate::storage::postgres) fn get(&self, keyword: &str) -> Option<&str> {
        self.0.get(keyword).map(String::as_str)
    }

    /// The entries of a list such as `host`, which may be empty ones.
    pub(super) fn list(&self, keyword: &str) -> Vec<&str> {
        self.get(keyword)
            .map(|list| list.split(',').map(str::trim_ascii).collect())
            .unwrap_or_default()
    }

    pub(super) fn integer(&self, keyword: &str) -> Result<Option<i32>, String> {
        let parse = |text: &str| {
            text.trim_ascii()
                .parse()
                .map_err(|_| format!("{keyword} must be a whole number"))
        };
        self.get(keyword).map(parse).transpose()
    }

    /// As in libpq, zero or less means that there is none.
    pub(super) fn positive(&self, keyword: &str) -> Result<Option<u32>, String> {
        Ok(self
            .integer(keyword)?
            .filter(|number| *number > 0)
            .map(i32::unsigned_abs))
    }

    /// What the parameter's value stands for among `choices`.
    pub(in crate::storage::postgres) fn choice<T: Copy>(
        &self,
        keyword: &str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>, String> {
        let Some(given) = self.get(keyword) else {
            return Ok(None);
        };
        match choices
            .iter()
            .find(|(word, _)| word.eq_ignore_ascii_case(given))
        {
            Some((_, meaning)) => Ok(Some(*meaning)),
            None => {
                let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
                Err(format!("{keyword} must be one of {}", words.join(", ")))
            }
        }
    }
}

fn current_spelling(keyword: String, value: String) -> Result<(String, String), String> {
    let sslmode = |mode: &str| Ok(("sslmode".to_owned(), mode.to_owned()));
    match keyword.as_str() {
        "ssl" if value == "true" => sslmode("require"),
        "ssl" => Err("ssl can only be true; use sslmode".into()),
        "requiressl" if value.starts_with('1') => sslmode("require"),
        "requiressl" => sslmode("prefer"),
        "keepalives_retries" => Ok(("keepalives_count".into(), value)),
        _ => Ok((keyword, value)),
    }
}

/// Why a parameter cannot be honoured. To ignore one of these would give less than was asked for.
fn refusal(keyword: &str, value: &str) -> Option<&'static str> {
    Some(match (keyword, value) {
        ("gssencmode", "disable" | "prefer") => return None,
        ("gssencmode", _) => {
            "there is no GSSAPI here, so it must be disable or prefer; encrypt with sslmode"
        }
        ("min_protocol_version", "3.0") => return None,
        ("min_protocol_version", _) => "only version 3.0 is spoken, which every server takes",
        ("replication", "0" | "false" | "off" | "no") => return None,
        ("replication", _) => "a replication connection cannot run the server's queries",
        ("oauth_client_id" | "oauth_client_secret" | "oauth_issuer" | "oauth_scope", _) => {
            "there is no OAuth here; use a password or a client certificate"
        }
        ("require_auth", _) => {
            "the server's choice of method cannot be checked; channel_binding=require insists on SCRAM over TLS"
        }
        ("requirepeer", _) => {
            "the socket's owner is not checked; keep the socket in a folder that only it can write"
        }
        ("scram_client_key" | "scram_server_key", _) => {
            "SCRAM keys cannot be passed through; give the password"
        }
        ("service", _) => "service files are not read; put the service's parameters in the URL",
        ("sslcertmode", "require") => {
            "whether the server asks for the certificate cannot be checked; use allow"
        }
        ("sslcrl" | "sslcrldir", _) => {
            "revocation lists are not read; name only what you trust in sslrootcert"
        }
        ("sslkeylogfile", _) => "TLS keys are never written out",
        ("sslpassword", _) => "encrypted keys cannot be read; decrypt sslkey with `openssl pkey`",
        ("target_session_attrs", "standby") => {
            "the server writes, and a standby may lag; use primary"
        }
        _ => return None,
    })
}
