use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::*;

fn shown(text: &str) -> String {
    Target::parse(text, |_| None).map_or_else(|problem| problem, |target| target.to_string())
}

#[test]
fn each_of_libpqs_forms_names_the_same_database() {
    for text in [
        "postgres://app@db/shop",
        "\u{FEFF}postgresql://app@db:5432/shop\r\n",
        "postgres://app:a?b@db:/shop?",
        "postgres://app:a/b@db/shop?&sslmode=&",
        "postgres://other@elsewhere:1/else?user=app&host=db&port=5432&dbname=shop",
        "postgres:///shop?host=db&user=app&password=a@b",
        "postgres://?host=db&user=app&db%6Eame=sh%6Fp",
        "host=db user = app\n password='a \\' b' dbname=shop\n",
    ] {
        assert_eq!(shown(text), "postgres://app@db:5432/shop", "{text}");
    }
    assert_eq!(
        shown("postgres://[::1]:6000,db/shop"),
        "postgres://[::1]:6000,db:5432/shop"
    );
    assert_eq!(
        shown("postgres://one,two/shop?port=6000"),
        "postgres://one:6000,two:6000/shop"
    );
    assert_eq!(
        shown("postgres://db?user=me@azure"),
        "postgres://me@azure@db:5432/"
    );
    assert_eq!(shown("postgres://%2Ftmp/shop"), "postgres:///tmp:5432/shop");
    assert_eq!(
        shown("postgres:///shop"),
        "postgres:///var/run/postgresql:5432/shop"
    );
    assert_eq!(
        shown("postgres:///shop?hostaddr=10.0.0.1"),
        "postgres://10.0.0.1:5432/shop"
    );
}

#[test]
fn what_is_refused_is_named() {
    for parameter in [
        "colour=blue",
        "connect_timeout=soon",
        "gssencmode=require",
        "hostaddr=db",
        "port=1,2",
        "port=65536",
        "replication=database",
        "require_auth=md5",
        "search_path=second",
        "service=shop",
        "ssl=false",
        "ssl_max_protocol_version=TLSv1.1",
        "sslcrl=revoked.pem",
        "sslmode=on",
        "sslnegotiation=direct",
        "sslrootcert=system&sslmode=require",
        "target_session_attrs=standby",
    ] {
        let problem = Target::parse(&format!("postgres://app:pw@db/shop?{parameter}"), |_| None)
            .err()
            .expect(parameter);
        assert!(
            problem.contains(parameter.split('=').next().unwrap()),
            "{parameter}: {problem}"
        );
    }
}

#[test]
fn the_environment_fills_gaps_but_never_redirects_a_url_that_has_a_host() {
    let variables = [
        ("PGPASSWORD", "from-env\r\n"),
        ("PGHOST", "there"),
        ("PGDATABASE", "else"),
        ("PGUSER", "me"),
    ];
    let env = |name: &str| {
        variables
            .iter()
            .find(|(known, _)| *known == name)
            .map(|(_, value)| (*value).to_owned())
    };
    let bare = Target::parse("postgres://", env).unwrap();
    assert_eq!(bare.to_string(), "postgres://me@there:5432/else");
    let hosted = Target::parse("postgres://app@db", env).unwrap();
    assert_eq!(hosted.to_string(), "postgres://app@db:5432/");
    assert_eq!(hosted.config.get_password(), Some(&b"from-env"[..]));
    let full = Target::parse("postgres://app:own@db", env).unwrap();
    assert_eq!(full.config.get_password(), Some(&b"own"[..]));
}

#[test]
fn a_password_is_read_back_if_it_is_escaped_and_never_shown_if_it_is_not() {
    let mut random = fastrand::Rng::with_seed(7);
    let pieces = [
        "SECRET", "SECRET", "@", ":", "/", "?", "&", "=", "%", "#", ",", "[", " ", "é", "'", "\\",
    ];
    let spellings = |in_url: &str, in_keywords: &str| {
        [
            format!("postgres://app:{in_url}@db:5432/shop?sslmode=require"),
            format!("postgres://app@db/shop?password={in_url}"),
            format!("postgres://db/shop?user=app&password={in_url}&sslmode=require"),
            format!("host=db password={in_keywords} user=app"),
        ]
    };
    for _ in 0..5_000 {
        let password: String = (0..random.usize(1..7))
            .map(|_| pieces[random.usize(..pieces.len())])
            .collect();
        for text in spellings(&password, &password) {
            assert!(
                !shown(&text).contains("SECRET"),
                "{text} is shown as {}",
                shown(&text)
            );
        }
        let encoded = utf8_percent_encode(&password, NON_ALPHANUMERIC).to_string();
        let quoted = format!("'{}'", password.replace('\\', "\\\\").replace('\'', "\\'"));
        for text in spellings(&encoded, &quoted) {
            assert_eq!(
                Target::parse(&text, |_| None)
                    .unwrap()
                    .config
                    .get_password(),
                Some(password.as_bytes())
            );
        }
    }
}
