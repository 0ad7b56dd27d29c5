//! Signatures on certificates and on handshakes. The arithmetic is aws-lc's.

use aws_lc_rs::signature::{self as aws, UnparsedPublicKey, VerificationAlgorithm};
use rustls::{
    CertificateError, DigitallySignedStruct, Error,
    client::danger::HandshakeSignatureValid,
    pki_types::{CertificateDer, SubjectPublicKeyInfoDer},
};
use x509_parser::certificate::X509Certificate;

use super::{parse, provider};

pub(super) fn is_signed_by(
    certificate: &X509Certificate<'_>,
    issuer: &X509Certificate<'_>,
) -> bool {
    let key: &[u8] = &issuer.public_key().subject_public_key.data;
    let signed = certificate.tbs_certificate.as_ref();
    algorithms(&certificate.signature_algorithm.algorithm.to_id_string())
        .into_iter()
        .any(|algorithm| {
            UnparsedPublicKey::new(algorithm, key)
                .verify(signed, &certificate.signature_value.data)
                .is_ok()
        })
}

/// What an identifier can stand for, since it names neither a curve nor PSS's hash. As in Go, SHA-1 stands for nothing.
fn algorithms(identifier: &str) -> Vec<&'static dyn VerificationAlgorithm> {
    match identifier {
        "1.2.840.113549.1.1.10" => {
            vec![
                &aws::RSA_PSS_2048_8192_SHA256,
                &aws::RSA_PSS_2048_8192_SHA384,
                &aws::RSA_PSS_2048_8192_SHA512,
            ]
        }
        "1.2.840.113549.1.1.11" => vec![&aws::RSA_PKCS1_1024_8192_SHA256_FOR_LEGACY_USE_ONLY],
        "1.2.840.113549.1.1.12" => vec![&aws::RSA_PKCS1_2048_8192_SHA384],
        "1.2.840.113549.1.1.13" => vec![&aws::RSA_PKCS1_1024_8192_SHA512_FOR_LEGACY_USE_ONLY],
        "1.2.840.10045.4.3.2" => {
            vec![
                &aws::ECDSA_P256_SHA256_ASN1,
                &aws::ECDSA_P384_SHA256_ASN1,
                &aws::ECDSA_P521_SHA256_ASN1,
            ]
        }
        "1.2.840.10045.4.3.3" => {
            vec![
                &aws::ECDSA_P256_SHA384_ASN1,
                &aws::ECDSA_P384_SHA384_ASN1,
                &aws::ECDSA_P521_SHA384_ASN1,
            ]
        }
        "1.2.840.10045.4.3.4" => {
            vec![
                &aws::ECDSA_P256_SHA512_ASN1,
                &aws::ECDSA_P384_SHA512_ASN1,
                &aws::ECDSA_P521_SHA512_ASN1,
            ]
        }
        "1.3.101.112" => vec![&aws::ED25519],
        _ => Vec::new(),
    }
}

/// As rustls' function of this name, but for a certificate of any version.
pub(crate) fn verify_tls12_signature(
    message: &[u8],
    certificate: &CertificateDer<'_>,
    signature: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, Error> {
    let certificate = parse(certificate).map_err(|_| CertificateError::BadEncoding)?;
    let key = &certificate.public_key().subject_public_key.data;
    let schemes = provider().signature_verification_algorithms.mapping;
    let scheme = schemes
        .iter()
        .filter(|(scheme, _)| *scheme == signature.scheme);
    let mut algorithms = scheme.flat_map(|(_, algorithms)| *algorithms);
    if algorithms.any(|algorithm| {
        algorithm
            .verify_signature(key, message, signature.signature())
            .is_ok()
    }) {
        Ok(HandshakeSignatureValid::assertion())
    } else {
        Err(CertificateError::BadSignature.into())
    }
}

/// As rustls' function of this name, but for a certificate of any version.
pub(crate) fn verify_tls13_signature(
    message: &[u8],
    certificate: &CertificateDer<'_>,
    signature: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, Error> {
    let certificate = parse(certificate).map_err(|_| CertificateError::BadEncoding)?;
    let key = SubjectPublicKeyInfoDer::from(certificate.public_key().raw);
    let algorithms = provider().signature_verification_algorithms;
    rustls::crypto::verify_tls13_signature_with_raw_key(message, &key, signature, &algorithms)
}
