use std::path::PathBuf;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair,
};

use super::scratch;

/// A certificate and its key, as PEM and in files.
#[derive(Clone, Debug)]
pub struct Pair {
    pub cert: String,
    pub key: String,
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
}

/// A certificate authority.
pub struct Authority {
    pub cert: String,
    pub cert_file: PathBuf,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    pub fn new(name: &str) -> Self {
        let (mut params, key) = (params(name, &[]), KeyPair::generate().unwrap());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let cert = params.self_signed(&key).unwrap().pem();
        Self {
            cert_file: scratch().write("ca.crt", &cert),
            cert,
            issuer: Issuer::new(params, key),
        }
    }

    /// For `localhost`, `127.0.0.1` and `names`.
    pub fn serving(&self, names: &[&str]) -> Pair {
        self.issue(
            params("serving", &[&["localhost", "127.0.0.1"], names].concat()),
            ExtendedKeyUsagePurpose::ServerAuth,
        )
    }

    pub fn client(&self, user: &str, group: Option<&str>) -> Pair {
        let mut params = params(user, &[]);
        if let Some(group) = group {
            params
                .distinguished_name
                .push(DnType::OrganizationName, group);
        }
        self.issue(params, ExtendedKeyUsagePurpose::ClientAuth)
    }

    /// For a subject whose attributes and string types the test chooses.
    pub fn client_named(&self, subject: DistinguishedName) -> Pair {
        let mut params = CertificateParams::default();
        params.distinguished_name = subject;
        self.issue(params, ExtendedKeyUsagePurpose::ClientAuth)
    }

    fn issue(&self, mut params: CertificateParams, purpose: ExtendedKeyUsagePurpose) -> Pair {
        params.extended_key_usages.push(purpose);
        params.use_authority_key_identifier_extension = true;
        let (key, folder) = (KeyPair::generate().unwrap(), scratch());
        let (cert, key) = (
            params.signed_by(&key, &self.issuer).unwrap().pem(),
            key.serialize_pem(),
        );
        Pair {
            cert_file: folder.write("tls.crt", &cert),
            key_file: folder.write("tls.key", &key),
            cert,
            key,
        }
    }
}

fn params(common_name: &str, names: &[&str]) -> CertificateParams {
    let mut params =
        CertificateParams::new(names.iter().map(|&name| name.into()).collect::<Vec<_>>()).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params
        .distinguished_name
        .push(DnType::CommonName, common_name);
    params
}
