//! The search for a chain of signatures from a leaf to a root.

use rustls::pki_types::UnixTime;
use x509_parser::{certificate::X509Certificate, extensions::ParsedExtension, x509::X509Version};

use super::{Purpose, Roots, names, parse, signature::is_signed_by};

/// The peer chooses the intermediates, and with them how many chains there are to try. Go allows 100 checks, but a
/// real chain needs a handful, and each can take a millisecond.
const MAX_SIGNATURE_CHECKS: usize = 32;

pub(super) fn verify(
    roots: &Roots,
    leaf: &X509Certificate<'_>,
    intermediates: &[X509Certificate<'_>],
    now: UnixTime,
    purpose: Purpose,
) -> Result<(), String> {
    let now = now.as_secs().try_into().unwrap_or(i64::MAX);
    let mut search = Search {
        roots,
        intermediates,
        now,
        purpose,
        checks_left: MAX_SIGNATURE_CHECKS,
        obstacle: None,
    };
    search.check_alone(leaf)?;
    let is_root = roots.0.iter().any(|root| *root.der == *leaf.as_raw());
    if is_root || search.reaches_root(&[leaf]) {
        return Ok(());
    }
    Err(search
        .obstacle
        .unwrap_or_else(|| "x509: certificate signed by unknown authority".into()))
}

struct Search<'a> {
    roots: &'a Roots,
    intermediates: &'a [X509Certificate<'a>],
    /// In seconds since the epoch.
    now: i64,
    purpose: Purpose,
    checks_left: usize,
    /// Why the first real issuer that was found would not do.
    obstacle: Option<String>,
}

impl Search<'_> {
    /// Whether `chain`, which starts with the leaf, can be completed.
    fn reaches_root(&mut self, chain: &[&X509Certificate<'_>]) -> bool {
        let Some(last) = chain.last() else {
            return false;
        };
        let issuer = last.issuer().as_raw();
        let roots = self.roots.0.iter().filter(|root| root.subject == issuer);
        for root in roots.filter_map(|root| parse(&root.der).ok()) {
            if self.vouches_for(&root, chain) {
                return true;
            }
        }
        for candidate in self.intermediates {
            let is_new = chain.iter().all(|link| link.as_raw() != candidate.as_raw());
            let may_follow = is_new && candidate.is_ca() && candidate.subject().as_raw() == issuer;
            if may_follow
                && self.vouches_for(candidate, chain)
                && self.reaches_root(&[chain, &[candidate]].concat())
            {
                return true;
            }
        }
        false
    }

    /// Whether `issuer` signed the last of `chain`, and had the right to.
    fn vouches_for(
        &mut self,
        issuer: &X509Certificate<'_>,
        chain: &[&X509Certificate<'_>],
    ) -> bool {
        let Some(checks_left) = self.checks_left.checked_sub(1) else {
            return false;
        };
        self.checks_left = checks_left;
        if !chain.last().is_some_and(|last| is_signed_by(last, issuer)) {
            return false;
        }
        let verdict = self
            .check_alone(issuer)
            .and_then(|()| check_authority(issuer, chain));
        verdict
            .map_err(|why| self.obstacle.get_or_insert(why))
            .is_ok()
    }

    /// What holds for every link, the root included.
    fn check_alone(&self, certificate: &X509Certificate<'_>) -> Result<(), String> {
        let validity = certificate.validity();
        if !(validity.not_before.timestamp()..=validity.not_after.timestamp()).contains(&self.now) {
            return Err(format!(
                "x509: certificate has expired or is not yet valid: it is for {} to {}",
                validity.not_before, validity.not_after
            ));
        }
        let mut critical = certificate
            .extensions()
            .iter()
            .filter(|extension| extension.critical);
        if let Some(unknown) =
            critical.find(|extension| !is_understood(extension.parsed_extension()))
        {
            return Err(format!(
                "x509: unhandled critical extension {}",
                unknown.oid
            ));
        }
        let Some(usage) = certificate.extended_key_usage().map_err(malformed)? else {
            return Ok(());
        };
        let is_listed = match self.purpose {
            Purpose::Client => usage.value.client_auth,
            Purpose::Server => usage.value.server_auth,
        };
        if is_listed || usage.value.any {
            Ok(())
        } else {
            Err("x509: certificate specifies an incompatible key usage".into())
        }
    }
}

/// Whether `issuer` may stand above `chain`.
fn check_authority(
    issuer: &X509Certificate<'_>,
    chain: &[&X509Certificate<'_>],
) -> Result<(), String> {
    let constraints = issuer
        .basic_constraints()
        .map_err(malformed)?
        .map(|extension| extension.value);
    // A root from before version 3 has no way to say that it is a CA.
    let is_ca = constraints.map_or(issuer.version() != X509Version::V3, |constraints| {
        constraints.ca
    });
    let may_sign = issuer
        .key_usage()
        .map_err(malformed)?
        .is_none_or(|usage| usage.value.key_cert_sign());
    if !is_ca || !may_sign {
        return Err("x509: parent certificate cannot sign this kind of certificate".into());
    }
    let intermediates = chain.len() - 1;
    if constraints
        .and_then(|it| it.path_len_constraint)
        .is_some_and(|most| intermediates > most as usize)
    {
        return Err("x509: too many intermediates for path length constraint".into());
    }
    match issuer.name_constraints().map_err(malformed)? {
        Some(constraints) => chain
            .iter()
            .try_for_each(|link| names::check_constraints(link, constraints.value)),
        None => Ok(()),
    }
}

/// The extensions that may be critical.
fn is_understood(extension: &ParsedExtension<'_>) -> bool {
    match extension {
        ParsedExtension::NameConstraints(constraints) => names::can_enforce(constraints),
        ParsedExtension::BasicConstraints(_)
        | ParsedExtension::CertificatePolicies(_)
        | ParsedExtension::CRLDistributionPoints(_)
        | ParsedExtension::ExtendedKeyUsage(_)
        | ParsedExtension::InhibitAnyPolicy(_)
        | ParsedExtension::KeyUsage(_)
        | ParsedExtension::PolicyMappings(_)
        | ParsedExtension::SubjectAlternativeName(_) => true,
        ParsedExtension::PolicyConstraints(constraints) => {
            constraints.require_explicit_policy.is_none()
        }
        _ => false,
    }
}

pub(super) fn malformed(error: x509_parser::error::X509Error) -> String {
    format!("x509: malformed certificate: {error}")
}
