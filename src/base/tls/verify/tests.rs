use rcgen::{
    BasicConstraints, CertificateParams, CustomExtension, DnType, ExtendedKeyUsagePurpose,
    GeneralSubtree, IsCa, Issuer, KeyPair, KeyUsagePurpose, NameConstraints,
};

use super::*;

const HOST: &str = "hook.team.svc";

struct Made {
    certificate: rcgen::Certificate,
    issuer: Issuer<'static, KeyPair>,
}

type Edit = fn(&mut CertificateParams);

/// A CA that is also a certificate for `HOST`, but for what `edit` changes.
fn make(name: &str, parent: Option<&Made>, edit: impl Fn(&mut CertificateParams)) -> Made {
    let mut params = CertificateParams::new([HOST.to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    edit(&mut params);
    let key = KeyPair::generate().unwrap();
    let certificate = match parent {
        Some(parent) => params.signed_by(&key, &parent.issuer),
        None => params.self_signed(&key),
    };
    Made {
        certificate: certificate.unwrap(),
        issuer: Issuer::new(params, key),
    }
}

fn trusting(root: &Made) -> Roots {
    Roots::from_pem(root.certificate.pem().as_bytes()).unwrap()
}

/// Why the chain is refused, or nothing.
fn refusal(root: &Made, chain: &[&Made], host: &str) -> String {
    let chain: Vec<_> = chain
        .iter()
        .map(|made| made.certificate.der().clone())
        .collect();
    let host = ServerName::try_from(host).unwrap();
    let verdict =
        trusting(root).verify_server_cert(&chain[0], &chain[1..], &host, &[], UnixTime::now());
    verdict
        .err()
        .map(|error| error.to_string())
        .unwrap_or_default()
}

#[test]
fn any_link_of_a_chain_can_be_the_root() {
    let root = make("root", None, |_| {});
    let middle = make("middle", Some(&root), |_| {});
    let leaf = make("leaf", Some(&middle), |_| {});
    for trusted in [&root, &middle, &leaf] {
        assert_eq!(refusal(trusted, &[&leaf, &root, &middle], HOST), "");
    }
    assert!(refusal(&root, &[&leaf], HOST).contains("unknown authority"));
    let namesake = make("root", None, |_| {});
    assert!(refusal(&namesake, &[&leaf, &middle, &root], HOST).contains("unknown authority"));
    assert!(refusal(&namesake, &[&root], HOST).contains("unknown authority"));
}

#[test]
fn a_fault_in_any_link_breaks_the_chain() {
    let anywhere: [(Edit, &str); 4] = [
        (
            |it| it.not_after = rcgen::date_time_ymd(2001, 1, 1),
            "expired",
        ),
        (
            |it| it.not_before = rcgen::date_time_ymd(3001, 1, 1),
            "not yet valid",
        ),
        (
            |it| {
                it.extended_key_usages
                    .push(ExtendedKeyUsagePurpose::ClientAuth)
            },
            "incompatible key usage",
        ),
        (
            |it| {
                let mut unknown = CustomExtension::from_oid_content(&[1, 2, 3, 4], vec![5, 0]);
                unknown.set_criticality(true);
                it.custom_extensions.push(unknown);
            },
            "unhandled critical extension",
        ),
    ];
    let in_an_issuer: [(Edit, &str); 5] = [
        (|it| it.is_ca = IsCa::ExplicitNoCa, "x509"),
        (|it| it.is_ca = IsCa::NoCa, "x509"),
        (
            |it| it.key_usages.push(KeyUsagePurpose::DigitalSignature),
            "cannot sign",
        ),
        (|it| constrain(it, &["eam.svc"], &[]), "not authorized"),
        (
            |it| constrain(it, &["svc"], &["team.svc"]),
            "not authorized",
        ),
    ];
    let with_fault_at = |place: usize, fault: Edit| {
        let edit = |here: usize| {
            if here == place {
                fault
            } else {
                |_: &mut CertificateParams| {}
            }
        };
        let root = make("root", None, edit(2));
        let middle = make("middle", Some(&root), edit(1));
        refusal(
            &root,
            &[&make("leaf", Some(&middle), edit(0)), &middle],
            HOST,
        )
    };
    for (faults, places) in [(&anywhere[..], 0..3), (&in_an_issuer[..], 1..3)] {
        for (fault, words) in faults {
            for place in places.clone() {
                assert!(
                    with_fault_at(place, *fault).contains(words),
                    "{words} at {place}"
                );
            }
        }
    }
    let last_ca: Edit = |it| it.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    assert_eq!(with_fault_at(1, last_ca), "");
    assert!(with_fault_at(2, last_ca).contains("too many intermediates"));
    assert_eq!(
        with_fault_at(2, |it| constrain(it, &["other", ".SVC"], &["k.team.svc"])),
        ""
    );
}

fn constrain(params: &mut CertificateParams, permitted: &[&str], excluded: &[&str]) {
    let subtrees = |names: &[&str]| {
        names
            .iter()
            .map(|&name| GeneralSubtree::DnsName(name.into()))
            .collect()
    };
    params.name_constraints = Some(NameConstraints {
        permitted_subtrees: subtrees(permitted),
        excluded_subtrees: subtrees(excluded),
    });
}

#[test]
fn the_host_must_be_an_alternative_name() {
    for (name, host, matches) in [
        ("Hook.Team.svc", "hook.team.svc.", true),
        ("*.team.svc", HOST, true),
        ("*.svc", "team.svc", true),
        ("::1", "::1", true),
        ("*.svc", HOST, false),
        ("h*.team.svc", HOST, false),
        ("other.team.svc", HOST, false),
        ("127.0.0.1", "127.0.0.2", false),
    ] {
        let names = CertificateParams::new([name.to_owned()])
            .unwrap()
            .subject_alt_names;
        let own = make(host, None, |it| it.subject_alt_names.clone_from(&names));
        assert_eq!(
            refusal(&own, &[&own], host).is_empty(),
            matches,
            "{name} for {host}"
        );
    }
}

#[test]
fn a_bundle_may_hold_other_things() {
    let own = make("own", None, |_| {});
    let damaged = "-----BEGIN CERTIFICATE-----\n!\n-----END CERTIFICATE-----\n";
    let bundle = format!(
        "\u{feff}# ours\n{damaged}{}{damaged}",
        own.certificate.pem().replace('\n', "\r\n")
    );
    assert_eq!(Roots::from_pem(bundle.as_bytes()).unwrap().0.len(), 1);
    assert!(Roots::from_pem(damaged.as_bytes()).is_err());
}

#[test]
fn no_change_to_what_was_signed_goes_unnoticed() {
    let root = make("root", None, |_| {});
    let leaf = make("leaf", Some(&root), |_| {});
    let der = leaf.certificate.der();
    let signed = parse(der).unwrap().tbs_certificate.as_ref().len();
    let roots = trusting(&root);
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let mut changed = der.to_vec();
        // Four bytes of tag and length come first.
        changed[4 + random.usize(..signed)] ^= random.u8(1..);
        assert!(
            roots
                .verify(&[changed.into()], UnixTime::now(), Purpose::Server)
                .is_err()
        );
    }
}

#[test]
fn intermediates_that_all_sign_each_other_end_the_search() {
    let key = KeyPair::generate().unwrap();
    let tangle: Vec<CertificateDer> = (1..40u64)
        .map(|serial| {
            let mut params = CertificateParams::default();
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            params.serial_number = Some(serial.into());
            params.self_signed(&key).unwrap().into()
        })
        .collect();
    assert!(
        trusting(&make("root", None, |_| {}))
            .verify(&tangle, UnixTime::now(), Purpose::Client)
            .is_err()
    );
}
