use std::{io, sync::Arc};

use rustls::{
    CipherSuite, DigitallySignedStruct, DistinguishedName, Error, NamedGroup, ServerConfig,
    SignatureScheme, SupportedProtocolVersion,
    client::danger::HandshakeSignatureValid,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, UnixTime},
    server::danger::{ClientCertVerified, ClientCertVerifier},
    version::{TLS12, TLS13},
};

use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::{LazyConfigAcceptor, server::TlsStream};

use super::{
    ServingCertificate, provider,
    verify::{verify_tls12_signature, verify_tls13_signature},
};
use crate::base::error::ServerError;

const CHEAPEST: [CipherSuite; 3] = [
    CipherSuite::TLS13_AES_128_GCM_SHA256,
    CipherSuite::TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,
    CipherSuite::TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,
];

const USUAL_CURVES: [NamedGroup; 2] = [NamedGroup::X25519, NamedGroup::secp256r1];

pub(crate) fn versions_from(
    min_version: &str,
) -> Result<Vec<&'static SupportedProtocolVersion>, ServerError> {
    match min_version {
        "VersionTLS12" => Ok(vec![&TLS13, &TLS12]),
        "VersionTLS13" => Ok(vec![&TLS13]),
        other => Err(ServerError::new(format!(
            "--tls-min-version={other} is not supported: use VersionTLS12 or VersionTLS13"
        ))),
    }
}

/// The server's side of a handshake. It offers HTTP/2 and HTTP/1.1.
///
/// rustls picks P-384 over X25519 whatever the order of either side. That makes a client send its hello again, and
/// doubles the cost. kube-apiserver does not, so P-384 is kept for the clients that know nothing else.
#[derive(Clone)]
pub(crate) struct Acceptor {
    usual: Arc<ServerConfig>,
    with_p384: Arc<ServerConfig>,
}

impl Acceptor {
    /// `min_version` is one of Go's names.
    pub(crate) fn new(
        certificate: &ServingCertificate,
        min_version: &str,
    ) -> Result<Self, ServerError> {
        let mut provider = CryptoProvider::clone(&provider());
        // Go's favourites too, and the cheapest where the CPU has instructions for AES and SHA-256.
        provider
            .cipher_suites
            .sort_by_key(|suite| !CHEAPEST.contains(&suite.suite()));
        let with_p384 = server_config(provider.clone(), certificate.clone(), min_version)?;
        provider
            .kx_groups
            .retain(|group| group.name() != NamedGroup::secp384r1);
        let usual = server_config(provider, certificate.clone(), min_version)?;
        Ok(Self { usual, with_p384 })
    }

    pub(crate) async fn accept<S>(self, socket: S) -> io::Result<TlsStream<S>>
    where
        S: AsyncRead + AsyncWrite + Unpin,
    {
        let begun = LazyConfigAcceptor::new(Default::default(), socket).await?;
        let offered = begun.client_hello().named_groups().unwrap_or_default();
        let has_usual = USUAL_CURVES.iter().any(|curve| offered.contains(curve));
        let config = if has_usual {
            self.usual
        } else {
            self.with_p384
        };
        begun.into_stream(config).await
    }
}

fn server_config(
    provider: CryptoProvider,
    certificate: ServingCertificate,
    min_version: &str,
) -> Result<Arc<ServerConfig>, ServerError> {
    let versions = versions_from(min_version)?;
    let mut config = ServerConfig::builder_with_provider(Arc::new(provider))
        .with_protocol_versions(&versions)
        .map_err(|error| ServerError::caused_by("cannot set up TLS", error))?
        .with_client_cert_verifier(Arc::new(AnyClient))
        .with_cert_resolver(Arc::new(certificate));
    config.ignore_client_order = true;
    // Kubernetes' clients keep their connections rather than resume sessions.
    config.send_tls13_tickets = 0;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config))
}

/// The handshake only proves that the client holds its certificate's key. Who issued the
/// certificate is judged with each request, because trust can change while a connection is open.
#[derive(Debug)]
struct AnyClient;

impl ClientCertVerifier for AnyClient {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider()
            .signature_verification_algorithms
            .supported_schemes()
    }
}
