//! The certificate and token that `dev` keeps across restarts, so that its clients can reconnect.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
    time::Duration,
};

use rustls::pki_types::UnixTime;
use serde::{Deserialize, Serialize};

use crate::{
    base::{
        error::{BoxError, ServerError},
        tls::Pair,
    },
    cli::private_file::write_private,
    server::Standalone,
};

/// A certificate is replaced only at a start, so one that is kept must last for a long run.
const LEAST_LIFE_LEFT: Duration = Duration::from_secs(30 * 24 * 3600);
const MAX_FILE_BYTES: u64 = 64 * 1024;

/// The CA's key is not among them, so nothing else can ever be signed with it. Not `Debug`, since they are secret.
#[derive(Deserialize, Serialize)]
pub(super) struct DevCredentials {
    ca: String,
    certificate: String,
    key: String,
    pub token: String,
}

impl DevCredentials {
    /// Those in `file` if they can still be used. Otherwise new ones, since nothing is lost with them.
    pub(super) fn load_or_generate(file: &Path) -> Result<Self, ServerError> {
        if file.exists() {
            match Self::load(file) {
                Ok(kept) => return Ok(kept),
                Err(cause) => tracing::warn!(
                    "replacing {}, so restart clients that have read the kubeconfig: {cause}",
                    file.display()
                ),
            }
        }
        Self::generate()
    }

    pub(super) fn save(&self, file: &Path) -> io::Result<()> {
        write_private(file, |file| Ok(serde_json::to_writer_pretty(file, self)?))
    }

    pub(super) fn standalone(&self, port: u16) -> Standalone {
        Standalone::with_certificate(port, self.ca.clone(), self.serving())
    }

    fn generate() -> Result<Self, ServerError> {
        let Standalone { ca, serving, .. } = Standalone::new(0)?;
        Ok(Self {
            ca,
            certificate: serving.cert,
            key: serving.key,
            token: Standalone::new_token()?,
        })
    }

    fn load(path: &Path) -> Result<Self, BoxError> {
        let file = File::open(path)?;
        #[cfg(unix)]
        if std::os::unix::fs::MetadataExt::mode(&file.metadata()?) & 0o077 != 0 {
            return Err("other users had access to it".into());
        }
        let mut bytes = Vec::new();
        file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
        Self::parse(&bytes, UnixTime::now())
    }

    fn parse(bytes: &[u8], now: UnixTime) -> Result<Self, BoxError> {
        // The parser's own error can quote a secret.
        let parsed = serde_json::from_slice::<Self>(bytes)
            .ok()
            .filter(|it| Standalone::is_token(&it.token));
        let credentials = parsed.ok_or("it is damaged")?;

        let verify_at = |time| {
            credentials
                .serving()
                .verify(&credentials.ca, "127.0.0.1", time)
        };
        verify_at(now)
            .map_err(|error| format!("its certificate is damaged or out of date ({error})"))?;
        let later =
            UnixTime::since_unix_epoch(Duration::from_secs(now.as_secs()) + LEAST_LIFE_LEFT);
        verify_at(later).map_err(|_| "its certificate expires soon")?;
        Ok(credentials)
    }

    fn serving(&self) -> Pair {
        Pair {
            cert: self.certificate.clone(),
            key: self.key.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn refusal(file: &Value, days_ahead: u64) -> Option<String> {
        let now = Duration::from_secs(UnixTime::now().as_secs() + days_ahead * 86_400);
        DevCredentials::parse(file.to_string().as_bytes(), UnixTime::since_unix_epoch(now))
            .err()
            .map(|it| it.to_string())
    }

    #[test]
    fn a_certificate_is_replaced_before_it_expires() {
        let file = json!(DevCredentials::generate().unwrap());
        assert_eq!(refusal(&file, 300), None);
        assert!(refusal(&file, 350).unwrap().contains("expires soon"));
        assert!(refusal(&file, 400).unwrap().contains("out of date"));
    }

    #[test]
    fn damage_to_any_part_is_found() {
        let good = json!(DevCredentials::generate().unwrap());
        let other = json!(DevCredentials::generate().unwrap());
        for part in ["ca", "certificate", "key", "token"] {
            let text = good[part].as_str().unwrap();
            let foreign = if part == "token" {
                json!("password")
            } else {
                other[part].clone()
            };
            for damage in [
                json!(""),
                json!(null),
                json!(text[..text.len() / 2]),
                foreign,
            ] {
                let mut file = good.clone();
                file[part] = damage;
                assert!(refusal(&file, 0).unwrap().contains("damaged"), "{part}");
            }
        }
    }
}
