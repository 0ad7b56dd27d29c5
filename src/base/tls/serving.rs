use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use arc_swap::ArcSwap;
use rustls::{
    pki_types::{PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};

use super::{certificates, provider};
use crate::base::error::{BoxError, ServerError};

/// Reading the files again, unlike a file watch, also sees a Secret volume swap its symlink.
const POLL: Duration = Duration::from_secs(1);

/// The certificate that new connections get. Clones share it.
#[derive(Clone, Debug)]
pub(crate) struct ServingCertificate {
    current: Arc<ArcSwap<CertifiedKey>>,
    files: Option<(PathBuf, PathBuf)>,
}

impl ServingCertificate {
    pub(crate) fn from_files(
        cert: impl AsRef<Path>,
        key: impl AsRef<Path>,
    ) -> Result<Self, ServerError> {
        let (cert, key) = (cert.as_ref(), key.as_ref());
        let current = Arc::new(ArcSwap::from_pointee(load(cert, key)?));
        Ok(Self {
            current,
            files: Some((cert.into(), key.into())),
        })
    }

    pub(crate) fn from_pem(
        cert: impl AsRef<[u8]>,
        key: impl AsRef<[u8]>,
    ) -> Result<Self, ServerError> {
        let pair = parse(cert.as_ref(), key.as_ref()).map_err(unusable)?;
        Ok(Self {
            current: Arc::new(ArcSwap::from_pointee(pair)),
            files: None,
        })
    }

    /// Open connections are not disturbed. After an error the old pair is still served.
    pub(crate) fn replace(
        &self,
        cert: impl AsRef<[u8]>,
        key: impl AsRef<[u8]>,
    ) -> Result<(), ServerError> {
        self.serve(parse(cert.as_ref(), key.as_ref()).map_err(unusable)?);
        Ok(())
    }

    /// When the first certificate of its chain to expire does so, in seconds since the epoch.
    pub(crate) fn expiry(&self) -> Option<i64> {
        let current = self.current.load();
        let chain = current
            .cert
            .iter()
            .filter_map(|der| x509_parser::parse_x509_certificate(der).ok());
        chain
            .map(|(_, certificate)| certificate.validity().not_after.timestamp())
            .min()
    }

    /// Takes up each new pair in the files, forever. It ends at once if there are no files.
    pub(crate) async fn follow_files(self) {
        let Some(files) = &self.files else { return };
        let mut complaint = String::new();
        loop {
            tokio::time::sleep(POLL).await;
            let (cert, key) = files.clone();
            match tokio::task::spawn_blocking(move || load(&cert, &key)).await {
                Ok(Ok(pair)) => {
                    complaint.clear();
                    self.serve(pair);
                }
                Ok(Err(error)) if error.to_string() != complaint => {
                    complaint = error.to_string();
                    tracing::warn!("keeping the old serving certificate: {complaint}");
                }
                _ => {}
            }
        }
    }

    fn serve(&self, pair: CertifiedKey) {
        if self.current.load().cert != pair.cert {
            self.current.store(Arc::new(pair));
            tracing::info!("loaded a new serving certificate");
        }
    }
}

impl ResolvesServerCert for ServingCertificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.current.load_full())
    }
}

fn load(cert: &Path, key: &Path) -> Result<CertifiedKey, ServerError> {
    let (cert_flag, key_flag) = (
        format!("--tls-cert-file={}", cert.display()),
        format!("--tls-private-key-file={}", key.display()),
    );
    let read =
        |path, flag| std::fs::read(path).map_err(|error| ServerError::unreadable(flag, &error));
    parse(&read(cert, &cert_flag)?, &read(key, &key_flag)?).map_err(|error| {
        ServerError::caused_by(
            format!("{cert_flag} and {key_flag} must be a PEM certificate and its key"),
            error,
        )
    })
}

fn parse(cert: &[u8], key: &[u8]) -> Result<CertifiedKey, BoxError> {
    let chain = certificates(cert)?;
    // The parser's own error can quote a line of the key.
    let key = PrivateKeyDer::from_pem_slice(key)
        .map_err(|_| "no unencrypted PEM private key was found")?;
    CertifiedKey::from_der(chain, key, &provider()).map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => "the key belongs to another certificate".into(),
        other => other.into(),
    })
}

fn unusable(error: BoxError) -> ServerError {
    ServerError::caused_by("cannot use the serving certificate", error)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::tls::Authority;

    #[test]
    fn a_broken_pair_leaves_the_old_one_in_place() {
        let authority = Authority::generate("ca").unwrap();
        let [old, new] = ["old", "new"].map(|name| authority.issue_serving(&[name]).unwrap());
        let serving = ServingCertificate::from_pem(&old.cert, &old.key).unwrap();
        assert!(
            serving
                .replace(&new.cert, &old.key)
                .unwrap_err()
                .to_string()
                .contains("another certificate")
        );
        assert!(serving.replace("", &new.key).is_err());
        assert_eq!(
            serving.current.load().cert,
            certificates(old.cert.as_bytes()).unwrap()
        );
        serving.replace(&new.cert, &new.key).unwrap();
        assert_eq!(
            serving.current.load().cert,
            certificates(new.cert.as_bytes()).unwrap()
        );
    }
}
