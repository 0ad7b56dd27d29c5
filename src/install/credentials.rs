//! The contents of a registered server's Secret, and the steps that keep them valid.
//!
//! A CA is replaced in three steps, so that at every moment each replica's certificate is one that
//! kube-apiserver trusts: add the new CA to the bundle, issue from it, and drop the old one.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::ByteString;
use rustls::pki_types::UnixTime;

use crate::base::{
    error::{BoxError, ServerError},
    tls::{self, Authority, Pair},
};

/// For every kube-apiserver to see a new bundle.
pub(super) const BUNDLE_SETTLES: Duration = Duration::from_secs(10);
/// For every replica to see a new certificate.
const CERTIFICATE_SETTLES: Duration = Duration::from_secs(600);
const PEM_END: &str = "-----END CERTIFICATE-----";

/// All in PEM. Any part may be missing or damaged.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Credentials {
    /// The CA that issues, then any that it is replacing.
    pub bundle: String,
    ca_key: String,
    pub cert: String,
    pub key: String,
}

impl Credentials {
    pub(super) fn from_data(data: &BTreeMap<String, ByteString>) -> Self {
        let text = |key| {
            data.get(key)
                .map(|bytes| String::from_utf8_lossy(&bytes.0).into_owned())
                .unwrap_or_default()
        };
        Self {
            bundle: text("ca.crt"),
            ca_key: text("ca.key"),
            cert: text("tls.crt"),
            key: text("tls.key"),
        }
    }

    pub(super) fn to_data(&self) -> BTreeMap<String, ByteString> {
        let parts = [
            ("ca.crt", &self.bundle),
            ("ca.key", &self.ca_key),
            ("tls.crt", &self.cert),
            ("tls.key", &self.key),
        ];
        parts
            .map(|(key, pem)| (key.into(), ByteString(pem.clone().into_bytes())))
            .into()
    }

    /// The same without the CA's key, which starts the CA's replacement.
    pub(super) fn retired(&self) -> Self {
        Self {
            ca_key: String::new(),
            ..self.clone()
        }
    }

    /// What the Secret should hold next, given how long the APIServices have been `published` for
    /// these very contents. The result is always fit to serve.
    pub(super) fn next(
        &self,
        host: &str,
        now: UnixTime,
        published: Duration,
    ) -> Result<Self, ServerError> {
        let mut next = self.clone();
        let usable = self.is_trusted_by(&self.bundle, host, now).is_ok();
        let first = self.bundle.find(PEM_END).map_or(String::new(), |end| {
            format!("{}{PEM_END}\n", &self.bundle[..end])
        });
        let current = Authority::from_pem(&first, &self.ca_key)
            .ok()
            .filter(|_| !is_old(&first, now));
        let is_new = current.is_none();
        let authority = match current {
            Some(authority) => authority,
            // Verifiers look CAs up by name, so each has its own.
            None => Authority::generate(&format!("kube-delegate-ca-{:08x}", fastrand::u32(..)))?,
        };
        if is_new {
            next.bundle = format!(
                "{}{}",
                authority.cert_pem(),
                if usable { &self.bundle } else { "" }
            );
            next.ca_key = authority.key_pem();
        }
        let from_current = self.is_trusted_by(authority.cert_pem(), host, now).is_ok();
        let due = if from_current {
            is_old(&self.cert, now)
        } else {
            !is_new && published >= BUNDLE_SETTLES
        };
        if due || !usable {
            Pair {
                cert: next.cert,
                key: next.key,
            } = authority.issue_serving(&[host])?;
        } else if from_current && published >= CERTIFICATE_SETTLES {
            next.bundle = first;
        }
        Ok(next)
    }

    fn is_trusted_by(&self, bundle: &str, host: &str, now: UnixTime) -> Result<(), BoxError> {
        Pair {
            cert: self.cert.clone(),
            key: self.key.clone(),
        }
        .verify(bundle, host, now)
    }
}

/// Whether the first certificate is in the last third of its life, or unreadable.
fn is_old(pem: &str, now: UnixTime) -> bool {
    let renewal = || {
        let der = tls::certificates(pem.as_bytes()).ok()?.swap_remove(0);
        let validity = x509_parser::parse_x509_certificate(&der)
            .ok()?
            .1
            .validity()
            .clone();
        let (start, end) = (
            validity.not_before.timestamp(),
            validity.not_after.timestamp(),
        );
        u64::try_from(end - (end - start) / 3).ok()
    };
    renewal().is_none_or(|renewal| now.as_secs() >= renewal)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOST: &str = "a.b.svc";
    const LONG: Duration = Duration::MAX;

    fn step(from: &Credentials, days_ahead: u64, published: Duration) -> Credentials {
        let now = Duration::from_secs(UnixTime::now().as_secs() + days_ahead * 86_400);
        from.next(HOST, UnixTime::since_unix_epoch(now), published)
            .unwrap()
    }

    fn trusts(bundle: &Credentials, serving: &Credentials) -> bool {
        serving
            .is_trusted_by(&bundle.bundle, HOST, UnixTime::now())
            .is_ok()
    }

    #[test]
    fn the_certificate_is_renewed_under_the_same_ca() {
        let first = step(&Credentials::default(), 0, Duration::ZERO);
        assert!(trusts(&first, &first) && step(&first, 200, LONG) == first);
        let renewed = step(&first, 250, Duration::ZERO);
        assert!(
            renewed.cert != first.cert
                && renewed.bundle == first.bundle
                && trusts(&first, &renewed)
        );
        assert!(step(&first, 7 * 365, LONG).ca_key != first.ca_key);
    }

    #[test]
    fn each_step_in_replacing_the_ca_trusts_its_neighbours() {
        let first = step(&Credentials::default(), 0, Duration::ZERO);
        let added = step(&first.retired(), 0, LONG);
        assert!(added.cert == first.cert && step(&added, 0, Duration::ZERO) == added);
        let issued = step(&added, 0, BUNDLE_SETTLES);
        assert!(issued.cert != first.cert && step(&issued, 0, BUNDLE_SETTLES) == issued);
        let dropped = step(&issued, 0, CERTIFICATE_SETTLES);
        assert!(step(&dropped, 0, LONG) == dropped && !trusts(&dropped, &first));
        for (before, after) in [(&first, &added), (&added, &issued), (&issued, &dropped)] {
            assert!(trusts(before, after) && trusts(after, before));
        }
    }

    #[test]
    fn damage_is_repaired_in_one_step() {
        let (good, other) = (
            step(&Credentials::default(), 0, LONG),
            step(&Credentials::default(), 0, LONG),
        );
        for key in good.to_data().keys() {
            for damage in [ByteString(b"junk".into()), other.to_data()[key].clone()] {
                let mut data = good.to_data();
                data.insert(key.clone(), damage);
                let repaired = step(&Credentials::from_data(&data), 0, Duration::ZERO);
                assert!(trusts(&repaired, &repaired), "{key}");
            }
        }
    }
}
