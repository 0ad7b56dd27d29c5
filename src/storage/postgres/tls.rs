//! TLS to PostgreSQL, with libpq's meanings for `sslmode` and the certificate parameters.

use std::{path::Path, sync::Arc};

use rustls::{
    ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme, SupportedProtocolVersion,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
    version::{TLS12, TLS13},
};
use tokio_postgres::{
    Config,
    config::{SslMode, SslNegotiation},
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::target::Parameters;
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

/// The minor numbers of the versions of TLS that libpq has names for. Only 1.2 and 1.3 are spoken.
const VERSIONS: [(&str, u8); 4] = [("TLSv1", 0), ("TLSv1.1", 1), ("TLSv1.2", 2), ("TLSv1.3", 3)];

#[derive(Clone)]
pub(super) struct Tls {
    mode: Mode,
    negotiation: SslNegotiation,
    roots: Option<String>,
    /// The files of a client certificate and its key.
    identity: Option<(String, String)>,
    versions: Vec<&'static SupportedProtocolVersion>,
    sends_name: bool,
}

impl Tls {
    pub(super) fn new(parameters: &Parameters) -> Result<Self, String> {
        let roots = parameters.get("sslrootcert").map(str::to_owned);
        let modes = [
            ("disable", Mode::Disable),
            ("allow", Mode::Prefer),
            ("prefer", Mode::Prefer),
            ("require", Mode::Require),
            ("verify-ca", Mode::VerifyCa),
            ("verify-full", Mode::VerifyFull),
        ];
        let mode = match (parameters.choice("sslmode", &modes)?, roots.as_deref()) {
            (None | Some(Mode::VerifyFull), Some(SYSTEM)) => Mode::VerifyFull,
            (Some(_), Some(SYSTEM)) => {
                return Err("sslrootcert=system needs sslmode=verify-full".into());
            }
            (mode, _) => mode.unwrap_or(Mode::Prefer),
        };
        let negotiations = [
            ("postgres", SslNegotiation::Postgres),
            ("direct", SslNegotiation::Direct),
        ];
        let negotiation = parameters
            .choice("sslnegotiation", &negotiations)?
            .unwrap_or(SslNegotiation::Postgres);
        if negotiation == SslNegotiation::Direct && mode == Mode::Prefer {
            return Err(
                "sslnegotiation=direct needs sslmode=require, verify-ca or verify-full".into(),
            );
        }
        let may_identify =
            parameters.choice("sslcertmode", &[("allow", true), ("disable", false)])?;
        let identity = match (parameters.get("sslcert"), parameters.get("sslkey")) {
            _ if may_identify == Some(false) => None,
            (Some(cert), Some(key)) => Some((cert.to_owned(), key.to_owned())),
            (None, None) => None,
            _ => return Err("give sslcert and sslkey together".into()),
        };
        let sends_name = parameters
            .choice("sslsni", &[("0", false), ("1", true)])?
            .unwrap_or(true);
        Ok(Self {
            mode,
            negotiation,
            roots,
            identity,
            versions: versions(parameters)?,
            sends_name,
        })
    }

    /// A Unix socket never has TLS.
    pub(super) fn configure(&self, config: &mut Config, over_network: bool) {
        config
            .ssl_negotiation(self.negotiation)
            .ssl_mode(match self.mode {
                Mode::Prefer if over_network => SslMode::Prefer,
                Mode::Require | Mode::VerifyCa | Mode::VerifyFull if over_network => {
                    SslMode::Require
                }
                _ => SslMode::Disable,
            });
    }

    /// Reads the files anew, so that each connection uses the certificates of the day.
    pub(super) fn connector(&self) -> Result<MakeRustlsConnect, BoxError> {
        let provider = tls::provider();
        let trusted = self.trusted()?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().flatten().cloned());
        let algorithms = provider.signature_verification_algorithms;
        let verifier = Verifier {
            trusted,
            roots,
            check_name: self.mode == Mode::VerifyFull,
            algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&self.versions)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match &self.identity {
            Some((cert, key)) => {
                // The parser's own error can quote a line of the key.
                let key = PrivateKeyDer::from_pem_slice(&read(key.as_ref())?).map_err(|_| {
                    format!(
                        "{key} holds no private key: name a file with an unencrypted one in PEM"
                    )
                })?;
                builder.with_client_auth_cert(certificates_in(cert.as_ref())?, key)?
            }
            None => builder.with_no_client_auth(),
        };
        config.enable_sni = self.sends_name;
        config.alpn_protocols = vec![b"postgresql".into()];
        Ok(MakeRustlsConnect::new(config))
    }

    /// `None` if any server will do. As in libpq, having root certificates turns verification on.
    fn trusted(&self) -> Result<Option<Vec<CertificateDer<'static>>>, BoxError> {
        let usual = || {
            std::env::home_dir()
                .map(|home| home.join(".postgresql/root.crt"))
                .filter(|path| path.exists())
        };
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

fn versions(parameters: &Parameters) -> Result<Vec<&'static SupportedProtocolVersion>, String> {
    let oldest = parameters
        .choice("ssl_min_protocol_version", &VERSIONS)?
        .unwrap_or(0);
    let newest = parameters
        .choice("ssl_max_protocol_version", &VERSIONS)?
        .unwrap_or(u8::MAX);
    let allowed = [(2, &TLS12), (3, &TLS13)]
        .into_iter()
        .filter(|(minor, _)| (oldest..=newest).contains(minor));
    let versions: Vec<_> = allowed.map(|(_, version)| version).collect();
    if versions.is_empty() {
        return Err(
            "ssl_min_protocol_version and ssl_max_protocol_version must allow TLSv1.2 or TLSv1.3"
                .into(),
        );
    }
    Ok(versions)
}

fn certificates_in(path: &Path) -> Result<Vec<CertificateDer<'static>>, BoxError> {
    tls::certificates(&read(path)?)
        .map_err(|error| format!("cannot read {}: {error}", path.display()).into())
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
                && x509_parser::parse_x509_certificate(cert)
                    .is_ok_and(|(_, cert)| cert.validity().is_valid());
            if !pinned {
                verify_server_cert_signed_by_trust_anchor(
                    &parsed,
                    &self.roots,
                    chain,
                    now,
                    self.algorithms.all,
                )?;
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
