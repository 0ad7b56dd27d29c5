//! TLS to PostgreSQL, with libpq's meanings for `sslmode` and the certificate parameters.

use std::{path::Path, sync::Arc};

use rustls::{
    ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::base::{
    error::{BoxError, ServerError},
    tls,
};

/// The `sslrootcert` that means the operating system's authorities.
const SYSTEM: &str = "system";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Clone)]
pub(super) struct Tls {
    mode: Mode,
    roots: Option<String>,
    /// The files of a client certificate and its key.
    identity: Option<(String, String)>,
}

impl Tls {
    pub(super) const PARAMETERS: [&str; 4] = ["sslmode", "sslrootcert", "sslcert", "sslkey"];

    pub(super) fn new(parameter: impl Fn(&str) -> Option<String>) -> Result<Self, &'static str> {
        let [mode, roots, cert, key] = Self::PARAMETERS.map(parameter);
        let system = roots.as_deref() == Some(SYSTEM);
        let mode = match mode.as_deref() {
            None if system => Mode::VerifyFull,
            Some("verify-full") => Mode::VerifyFull,
            _ if system => return Err("sslrootcert=system needs sslmode=verify-full"),
            Some("verify-ca") => Mode::VerifyCa,
            Some("require") => Mode::Require,
            None | Some("prefer" | "allow") => Mode::Prefer,
            Some("disable") => Mode::Disable,
            Some(_) => return Err("sslmode must be disable, allow, prefer, require, verify-ca or verify-full"),
        };
        if cert.is_some() != key.is_some() {
            return Err("give sslcert and sslkey together");
        }
        Ok(Self { mode, roots, identity: cert.zip(key) })
    }

    /// A Unix socket never has TLS.
    pub(super) fn negotiation(&self, over_network: bool) -> SslMode {
        match self.mode {
            Mode::Prefer if over_network => SslMode::Prefer,
            Mode::Require | Mode::VerifyCa | Mode::VerifyFull if over_network => SslMode::Require,
            _ => SslMode::Disable,
        }
    }

    /// Reads the files anew, so that each connection uses the certificates of the day.
    pub(super) fn connector(&self) -> Result<MakeRustlsConnect, BoxError> {
        let (provider, trusted) = (tls::provider(), self.trusted()?);
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().flatten().cloned());
        let algorithms = provider.signature_verification_algorithms;
        let verifier = Verifier { trusted, roots, check_name: self.mode == Mode::VerifyFull, algorithms };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match &self.identity {
            Some((cert, key)) => {
                // The parser's own error can quote a line of the key.
                let key = PrivateKeyDer::from_pem_slice(&read(key.as_ref())?)
                    .map_err(|_| format!("{key} holds no private key: name a file with an unencrypted one in PEM"))?;
                builder.with_client_auth_cert(certificates_in(cert.as_ref())?, key)?
            }
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"postgresql".into()];
        Ok(MakeRustlsConnect::new(config))
    }

    /// `None` if any server will do. As in libpq, having root certificates turns verification on.
    fn trusted(&self) -> Result<Option<Vec<CertificateDer<'static>>>, BoxError> {
        let usual = || std::env::home_dir().map(|home| home.join(".postgresql/root.crt")).filter(|path| path.exists());
        match self.roots.as_deref() {
            _ if self.mode == Mode::Disable => Ok(None),
            Some(SYSTEM) => Ok(Some(rustls_native_certs::load_native_certs().certs)),
            Some(path) => certificates_in(path.as_ref()).map(Some),
            None => match usual() {
                None if self.mode >= Mode::VerifyCa => {
                    Err("there is nothing to verify the server with: add sslrootcert=FILE or sslrootcert=system".into())
                }
                path => path.as_deref().map(certificates_in).transpose(),
            },
        }
    }
}

fn certificates_in(path: &Path) -> Result<Vec<CertificateDer<'static>>, BoxError> {
    tls::certificates(&read(path)?).map_err(|error| format!("cannot read {}: {error}", path.display()).into())
}

fn read(path: &Path) -> Result<Vec<u8>, ServerError> {
    std::fs::read(path).map_err(|error| ServerError::unreadable(path.display(), &error))
}

#[derive(Debug)]
struct Verifier {
    trusted: Option<Vec<CertificateDer<'static>>>,
    roots: RootCertStore,
    check_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        cert: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(trusted) = &self.trusted {
            let parsed = ParsedCertificate::try_from(cert)?;
            // A self-signed certificate usually calls itself an authority, which webpki refuses in a server.
            let pinned = trusted.contains(cert)
                && x509_parser::parse_x509_certificate(cert).is_ok_and(|(_, cert)| cert.validity().is_valid());
            if !pinned {
                verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, chain, now, self.algorithms.all)?;
            }
            if self.check_name {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, cert, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, cert, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
