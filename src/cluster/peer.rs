//! What a connection's client certificate proves.

use std::sync::Arc;

use arc_swap::{ArcSwapOption, Guard};
use aws_lc_rs::digest;
use rustls::pki_types::{CertificateDer, UnixTime};
use x509_parser::asn1_rs::oid;

use super::trust::Trust;
use crate::{
    api::auth::User,
    base::{
        error::{BoxError, chain},
        tls::{Purpose, Roots, attribute_text},
    },
};

/// The other end of one connection.
pub(crate) struct Peer {
    chain: Vec<CertificateDer<'static>>,
    expiry: Option<i64>,
    verdict: ArcSwapOption<Verdict>,
}

pub(super) struct Verdict {
    pub is_front_proxy: bool,
    /// The user that the certificate itself names.
    pub user: Option<Arc<User>>,
    /// Why a CA that we trust does not vouch for it.
    pub rejection: Option<String>,
    trust: Arc<Trust>,
    /// The last second, since the epoch, in which this holds.
    until: u64,
}

impl Peer {
    /// `certificates` is the chain from a finished handshake.
    pub(crate) fn new(certificates: Option<&[CertificateDer<'_>]>) -> Self {
        let chain = certificates
            .unwrap_or_default()
            .iter()
            .map(|der| der.clone().into_owned())
            .collect();
        let leaf =
            certificates.and_then(|chain| x509_parser::parse_x509_certificate(chain.first()?).ok());
        let expiry = leaf.map(|(_, leaf)| leaf.validity().not_after.timestamp());
        Self {
            chain,
            expiry,
            verdict: ArcSwapOption::empty(),
        }
    }

    /// `None` if there is no certificate. The chain is verified again only when the answer can differ.
    pub(super) fn verdict(
        &self,
        trust: &Arc<Trust>,
        now: impl FnOnce() -> UnixTime,
    ) -> Guard<Option<Arc<Verdict>>> {
        let known = self.verdict.load();
        if self.chain.is_empty() {
            return known;
        }
        let now = now();
        if known
            .as_ref()
            .is_some_and(|known| Arc::ptr_eq(&known.trust, trust) && now.as_secs() <= known.until)
        {
            return known;
        }
        let verdict = Some(Arc::new(self.judge(trust, now)));
        self.verdict.store(verdict.clone());
        Guard::from_inner(verdict)
    }

    /// When the certificate that has let requests in expires, in seconds since the epoch.
    pub(crate) fn accepted_until(&self) -> Option<i64> {
        let verdict = self.verdict.load();
        self.expiry.filter(|_| {
            verdict
                .as_ref()
                .is_some_and(|it| it.is_front_proxy || it.user.is_some())
        })
    }

    fn judge(&self, trust: &Arc<Trust>, now: UnixTime) -> Verdict {
        let until = self.next_change(trust, now.as_secs());
        let mut verdict = Verdict {
            is_front_proxy: false,
            user: None,
            rejection: None,
            trust: trust.clone(),
            until,
        };
        let mut rejections = Vec::new();
        if let Some(proxy) = &trust.front_proxy {
            match proxy
                .roots
                .verify(&self.chain, now, Purpose::Client)
                .and_then(|()| common_name(&self.chain[0]))
            {
                Ok(name) if proxy.allows(&name) => verdict.is_front_proxy = true,
                Ok(name) => {
                    rejections.push(format!("as a front proxy: {name:?} is not an allowed name"))
                }
                Err(error) => rejections.push(format!("as a front proxy: {}", chain(&*error))),
            }
        }
        if let Some(roots) = &trust.clients {
            match roots
                .verify(&self.chain, now, Purpose::Client)
                .and_then(|()| subject(&self.chain[0]))
            {
                Ok(user) => {
                    verdict.user = (!user.name.is_empty()).then(|| Arc::new(user.authenticated()))
                }
                Err(error) => rejections.push(format!("as a user: {}", chain(&*error))),
            }
        }
        verdict.rejection = (!rejections.is_empty())
            .then(|| format!("the client certificate fails {}", rejections.join("; ")));
        verdict
    }

    /// The last second before a root, or a certificate in the chain, starts or stops being valid.
    fn next_change(&self, trust: &Trust, now: u64) -> u64 {
        let certificates = self
            .chain
            .iter()
            .chain(trust.roots().flat_map(Roots::certificates));
        let parsed = certificates.filter_map(|der| x509_parser::parse_x509_certificate(der).ok());
        let edges = parsed.flat_map(|(_, c)| {
            [
                c.validity().not_before.timestamp() - 1,
                c.validity().not_after.timestamp(),
            ]
        });
        edges
            .filter_map(|edge| u64::try_from(edge).ok())
            .filter(|&edge| edge >= now)
            .min()
            .unwrap_or(u64::MAX)
    }
}

/// Go reads the last of several.
fn common_name(der: &CertificateDer<'_>) -> Result<String, BoxError> {
    let (_, certificate) = x509_parser::parse_x509_certificate(der)?;
    Ok(certificate
        .subject()
        .iter_common_name()
        .last()
        .map(attribute_text)
        .transpose()?
        .unwrap_or_default())
}

/// <https://github.com/kubernetes/apiserver/blob/v0.34.3/pkg/authentication/request/x509/x509.go>
fn subject(der: &CertificateDer<'_>) -> Result<User, BoxError> {
    let (_, certificate) = x509_parser::parse_x509_certificate(der)?;
    let subject = certificate.subject();
    let mut user = User::new(common_name(der)?);
    user.groups = subject
        .iter_organization()
        .map(attribute_text)
        .collect::<Result<_, _>>()?;
    let kubernetes_uid = oid!(1.3.6.1.4.1.57683.2);
    let uids: Vec<_> = subject
        .iter_by_oid(&kubernetes_uid)
        .map(attribute_text)
        .collect::<Result<_, _>>()?;
    user.uid = match &uids[..] {
        [] => String::new(),
        [uid] if !uid.is_empty() => uid.clone(),
        _ => return Err("its subject has an empty UID, or several".into()),
    };
    let hash: String = digest::digest(&digest::SHA256, der)
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    user.extra.insert(
        "authentication.kubernetes.io/credential-id".into(),
        vec![format!("X509SHA256={hash}")],
    );
    Ok(user)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose as Purpose, KeyPair};

    use super::*;

    type Authority = rcgen::CertifiedIssuer<'static, KeyPair>;

    /// It is valid from the epoch to the start of `last_year`.
    fn authority(last_year: i32) -> Authority {
        let mut params = CertificateParams::default();
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        params.not_before = rcgen::date_time_ymd(1970, 1, 1);
        params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
        Authority::self_signed(params, KeyPair::generate().unwrap()).unwrap()
    }

    fn trusting(authority: &Authority) -> Arc<Trust> {
        Arc::new(Trust {
            clients: Some(Roots::from_pem(authority.pem().as_bytes()).unwrap()),
            front_proxy: None,
        })
    }

    fn user(peer: &Peer, trust: &Arc<Trust>, day: u64) -> Option<Arc<User>> {
        let now = UnixTime::since_unix_epoch(Duration::from_secs(day * 86_400));
        peer.verdict(trust, || now).as_ref().unwrap().user.clone()
    }

    /// Her certificate is valid from day 365 to day 730 of the epoch.
    fn alice(authority: &Authority, purpose: Purpose) -> Peer {
        let mut params = CertificateParams::default();
        (params.not_before, params.not_after) = (
            rcgen::date_time_ymd(1971, 1, 1),
            rcgen::date_time_ymd(1972, 1, 1),
        );
        params.extended_key_usages.push(purpose);
        params.distinguished_name.push(DnType::CommonName, "alice");
        params
            .distinguished_name
            .push(DnType::OrganizationName, "dev");
        // rcgen keeps one value for each name that it has for an attribute.
        params
            .distinguished_name
            .push(DnType::CustomDnType(vec![2, 5, 4, 10]), "ops");
        params
            .distinguished_name
            .push(DnType::CustomDnType(vec![1, 3, 6, 1, 4, 1, 57683, 2]), "7");
        let certificate = params
            .signed_by(&KeyPair::generate().unwrap(), authority)
            .unwrap();
        Peer::new(Some(&[certificate.into()]))
    }

    #[test]
    fn a_verdict_lasts_until_trust_or_validity_changes() {
        let authority = authority(2000);
        let (trust, peer) = (trusting(&authority), alice(&authority, Purpose::ClientAuth));
        assert_eq!(user(&peer, &trust, 364), None);
        let alice = user(&peer, &trust, 365).unwrap();
        assert_eq!([&alice.name, &alice.uid], ["alice", "7"]);
        assert_eq!(alice.groups, ["dev", "ops", "system:authenticated"]);
        assert!(Arc::ptr_eq(&alice, &user(&peer, &trust, 700).unwrap()));
        assert_eq!(user(&peer, &trusting(&self::authority(2000)), 700), None);
        assert_eq!(user(&peer, &trust, 700), Some(alice));
        assert_eq!(user(&peer, &trust, 731), None);
    }

    #[test]
    fn a_verdict_ends_with_the_root() {
        let authority = authority(1971);
        let trust = trusting(&authority);
        let peer = alice(&authority, Purpose::ClientAuth);
        assert!(user(&peer, &trust, 365).is_some());
        assert_eq!(user(&peer, &trust, 366), None);
    }

    #[test]
    fn a_serving_certificate_is_no_user() {
        let authority = authority(2000);
        assert_eq!(
            user(
                &alice(&authority, Purpose::ServerAuth),
                &trusting(&authority),
                400
            ),
            None
        );
    }
}
