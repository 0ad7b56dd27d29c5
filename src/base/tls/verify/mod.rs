//! Certificates, judged as Go judges them.
//!
//! rustls keeps to the rules of the public web, and so refuses much that works in every cluster: a self-signed
//! certificate that is its own root, a leaf with `CA:TRUE`, and X.509 version 1. The rules here are those of
//! <https://github.com/golang/go/blob/master/src/crypto/x509/verify.go>.

mod chain;
mod names;
mod signature;
#[cfg(test)]
mod tests;

use std::sync::{Arc, LazyLock};

use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::{
    CertificateError, DigitallySignedStruct, Error, OtherError, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    pki_types::{CertificateDer, ServerName, UnixTime},
};
pub(crate) use signature::{verify_tls12_signature, verify_tls13_signature};
use x509_parser::certificate::X509Certificate;

use super::provider;
use crate::base::error::BoxError;

/// What a certificate is shown for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Client,
    Server,
}

/// The certificates that are trusted. As a [`ServerCertVerifier`], it also checks the server's name.
#[derive(Debug)]
pub(crate) struct Roots(Vec<Root>);

#[derive(Debug)]
struct Root {
    /// Kept apart, so that a search need parse only the likely issuers.
    subject: Vec<u8>,
    der: CertificateDer<'static>,
}

impl Roots {
    /// The certificates in a bundle. Whatever else it holds, a damaged certificate included, is passed over.
    pub(crate) fn from_pem(pem: &[u8]) -> Result<Self, BoxError> {
        let text = String::from_utf8_lossy(pem);
        let blocks = text
            .split("-----BEGIN CERTIFICATE-----")
            .skip(1)
            .filter_map(|block| {
                let (encoded, _) = block.split_once("-----END CERTIFICATE-----")?;
                BASE64_STANDARD
                    .decode(encoded.split_whitespace().collect::<String>())
                    .ok()
            });
        let roots = Self::new(blocks.map(CertificateDer::from));
        if roots.0.is_empty() {
            return Err("no PEM block of type CERTIFICATE could be read".into());
        }
        Ok(roots)
    }

    /// The operating system's, read once.
    pub(crate) fn system() -> Arc<Self> {
        static SYSTEM: LazyLock<Arc<Roots>> =
            LazyLock::new(|| Arc::new(Roots::new(rustls_native_certs::load_native_certs().certs)));
        SYSTEM.clone()
    }

    fn new(certificates: impl IntoIterator<Item = CertificateDer<'static>>) -> Self {
        let roots = certificates.into_iter().filter_map(|der| {
            let subject = parse(&der).ok()?.subject().as_raw().to_vec();
            Some(Root { subject, der })
        });
        Self(roots.collect())
    }

    pub(crate) fn certificates(&self) -> impl Iterator<Item = &CertificateDer<'static>> {
        self.0.iter().map(|root| &root.der)
    }

    /// Checks that a root vouches for the first of `chain`, by way of any of the others.
    pub(crate) fn verify(
        &self,
        chain: &[CertificateDer<'_>],
        now: UnixTime,
        purpose: Purpose,
    ) -> Result<(), BoxError> {
        let chain = chain
            .iter()
            .map(|der| parse(der))
            .collect::<Result<Vec<_>, _>>()?;
        let (leaf, intermediates) = chain.split_first().ok_or("there is no certificate")?;
        Ok(chain::verify(self, leaf, intermediates, now, purpose)?)
    }
}

fn parse(der: &[u8]) -> Result<X509Certificate<'_>, String> {
    match x509_parser::parse_x509_certificate(der) {
        Ok(([], certificate)) => Ok(certificate),
        _ => Err("x509: malformed certificate".into()),
    }
}

impl ServerCertVerifier for Roots {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let refusal = |why: BoxError| Error::from(CertificateError::Other(OtherError(why.into())));
        let chain = [std::slice::from_ref(leaf), intermediates].concat();
        self.verify(&chain, now, Purpose::Server).map_err(refusal)?;
        parse(leaf)
            .and_then(|leaf| names::check_host(&leaf, name))
            .map_err(|why| refusal(why.into()))?;
        Ok(ServerCertVerified::assertion())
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
