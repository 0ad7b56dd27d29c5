use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::{
    RootCertStore,
    client::{WebPkiServerVerifier, danger::ServerCertVerifier},
    pki_types::{ServerName, UnixTime},
};

use super::{ServingCertificate, certificates, provider};
use crate::base::error::{BoxError, ServerError};

const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
/// Certificates start in the past, for verifiers whose clocks are behind.
const CLOCK_SKEW: Duration = Duration::from_secs(3600);

/// A certificate and its private key, in PEM.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Pair {
    pub cert: String,
    pub key: String,
}

impl Pair {
    /// Fails unless a client that trusts `bundle` would accept this pair from `host` at that time.
    pub(crate) fn verify(&self, bundle: &str, host: &str, now: UnixTime) -> Result<(), BoxError> {
        ServingCertificate::from_pem(&self.cert, &self.key)?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates(bundle.as_bytes())?);
        let verifier =
            WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build()?;
        let chain = certificates(self.cert.as_bytes())?;
        verifier.verify_server_cert(
            &chain[0],
            &chain[1..],
            &ServerName::try_from(host)?,
            &[],
            now,
        )?;
        Ok(())
    }
}

/// A certificate authority that lasts ten years and issues certificates for one.
pub(crate) struct Authority {
    cert: String,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    pub(crate) fn generate(name: &str) -> Result<Self, ServerError> {
        let mut params = params(name, &[], 10 * YEAR)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages.push(KeyUsagePurpose::KeyCertSign);
        let key = KeyPair::generate().map_err(failed)?;
        Ok(Self {
            cert: params.self_signed(&key).map_err(failed)?.pem(),
            issuer: Issuer::new(params, key),
        })
    }

    /// Fails unless `key` belongs to `cert`.
    pub(crate) fn from_pem(cert: &str, key: &str) -> Result<Self, ServerError> {
        ServingCertificate::from_pem(cert, key)?;
        let issuer = KeyPair::from_pem(key)
            .and_then(|key| Issuer::from_ca_cert_pem(cert, key))
            .map_err(failed)?;
        Ok(Self {
            cert: cert.into(),
            issuer,
        })
    }

    pub(crate) fn cert_pem(&self) -> &str {
        &self.cert
    }

    pub(crate) fn key_pem(&self) -> String {
        self.issuer.key().serialize_pem()
    }

    /// `names` are DNS names and IP addresses.
    pub(crate) fn issue_serving(&self, names: &[&str]) -> Result<Pair, ServerError> {
        let mut params = params("serving", names, YEAR)?;
        params.is_ca = IsCa::ExplicitNoCa;
        params
            .extended_key_usages
            .push(ExtendedKeyUsagePurpose::ServerAuth);
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate().map_err(failed)?;
        Ok(Pair {
            cert: params.signed_by(&key, &self.issuer).map_err(failed)?.pem(),
            key: key.serialize_pem(),
        })
    }
}

fn params(
    common_name: &str,
    names: &[&str],
    lifetime: Duration,
) -> Result<CertificateParams, ServerError> {
    let names: Vec<String> = names.iter().map(|&name| name.into()).collect();
    let mut params = CertificateParams::new(names).map_err(failed)?;
    params.distinguished_name = DistinguishedName::new();
    params
        .distinguished_name
        .push(DnType::CommonName, common_name);
    params.key_usages.push(KeyUsagePurpose::DigitalSignature);
    let now = SystemTime::now();
    (params.not_before, params.not_after) = ((now - CLOCK_SKEW).into(), (now + lifetime).into());
    Ok(params)
}

fn failed(error: rcgen::Error) -> ServerError {
    ServerError::caused_by("cannot make a certificate", error)
}
