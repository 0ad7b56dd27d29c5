//! The server's side of TLS, certificates of our own making, and the verification of other people's.

mod authority;
mod config;
mod serving;
mod subject;
mod verify;

use std::sync::{Arc, LazyLock};

pub(crate) use authority::{Authority, Pair};
pub(crate) use config::{Acceptor, versions_from};
use rustls::{
    crypto::CryptoProvider,
    pki_types::{CertificateDer, pem::PemObject},
};
pub(crate) use serving::ServingCertificate;
pub(crate) use subject::attribute_text;
pub(crate) use verify::{Purpose, Roots};

use crate::base::error::BoxError;

/// Always passed by name: the process default belongs to the program that embeds us.
pub(crate) fn provider() -> Arc<CryptoProvider> {
    static PROVIDER: LazyLock<Arc<CryptoProvider>> =
        LazyLock::new(|| Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    PROVIDER.clone()
}

/// The certificates in a PEM bundle, of which there must be at least one.
pub(crate) fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, BoxError> {
    let certificates = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>()?;
    if certificates.is_empty() {
        return Err("no PEM block of type CERTIFICATE was found".into());
    }
    Ok(certificates)
}
