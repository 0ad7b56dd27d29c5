//! Connecting: TLS and passwords.

use kube_delegate::Storage;

use super::{
    support::{Authority, Postgres},
    *,
};

async fn assert_opens(url: &str, refused_for: Option<&str>) {
    match (Storage::postgres(url).open().await, refused_for) {
        (Ok(()), None) => {}
        (Err(error), Some(reason)) if error.to_string().contains(reason) => {}
        (outcome, _) => panic!("{url}: {outcome:?}"),
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL; use tests/run"]
async fn sslmode_means_what_it_does_to_libpq() {
    let (mut postgres, authority, stranger) = (
        Postgres::start(),
        Authority::new("ours"),
        Authority::new("theirs"),
    );
    assert_opens(
        &format!("{}?sslmode=require", postgres.url()),
        Some("does not support TLS"),
    )
    .await;

    let (serving, client) = (authority.serving(&[]), authority.client("certified", None));
    postgres.sql(&postgres.url(), "CREATE ROLE certified LOGIN SUPERUSER");
    postgres.write("server.crt", &serving.cert);
    postgres.write("server.key", &serving.key);
    postgres.write("clients.crt", &authority.cert);
    postgres.write(
        "postgresql.auto.conf",
        "ssl = on\nssl_ca_file = 'clients.crt'",
    );
    postgres.write(
        "pg_hba.conf",
        "hostssl all certified 127.0.0.1/32 cert\nhostssl all all 127.0.0.1/32 trust",
    );
    postgres.restart();

    let (ours, theirs) = (authority.cert_file.display(), stranger.cert_file.display());
    let identity = format!(
        "sslcert={}&sslkey={}",
        client.cert_file.display(),
        client.key_file.display()
    );
    let (right, wrong) = ("localhost", "elsewhere.test");
    for (host, query, refused_for) in [
        (wrong, String::new(), None),
        (wrong, "sslmode=require".into(), None),
        (right, "sslmode=disable".into(), Some("no encryption")),
        (
            right,
            format!("sslmode=require&sslrootcert={theirs}"),
            Some("UnknownIssuer"),
        ),
        (
            right,
            format!("sslmode=verify-ca&sslrootcert={theirs}"),
            Some("UnknownIssuer"),
        ),
        (wrong, format!("sslmode=verify-ca&sslrootcert={ours}"), None),
        (
            wrong,
            format!("sslmode=verify-full&sslrootcert={ours}"),
            Some("not valid for name"),
        ),
        (
            right,
            format!("sslmode=verify-full&sslrootcert={ours}"),
            None,
        ),
        (
            right,
            format!(
                "sslmode=verify-full&sslrootcert={}",
                serving.cert_file.display()
            ),
            None,
        ),
        (right, "sslrootcert=system".into(), Some("UnknownIssuer")),
        (
            right,
            "sslmode=verify-full&sslrootcert=missing.crt".into(),
            Some("cannot read missing.crt"),
        ),
        (
            right,
            "sslmode=verify-full&sslrootcert=missing.crt".into(),
            Some("correct the path"),
        ),
        (right, "user=certified".into(), Some("client certificate")),
        (right, format!("user=certified&{identity}"), None),
        (
            right,
            format!("user=certified&{identity}&sslcertmode=disable"),
            Some("client certificate"),
        ),
        (
            right,
            "ssl=true&ssl_min_protocol_version=TLSv1.3".into(),
            None,
        ),
        (
            right,
            "requiressl=1&ssl_max_protocol_version=TLSv1.2&sslsni=0".into(),
            None,
        ),
    ] {
        let url = format!(
            "postgres://postgres@{host}:{}/postgres?hostaddr=127.0.0.1&{query}",
            postgres.port
        );
        assert_opens(&url, refused_for).await;
    }
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn no_password_is_logged() {
    let mut postgres = Postgres::start();
    postgres.sql(
        &postgres.url(),
        "CREATE ROLE app LOGIN SUPERUSER PASSWORD 'right-secret'",
    );
    postgres.write(
        "pg_hba.conf",
        "host all app 127.0.0.1/32 scram-sha-256\nhost all all 127.0.0.1/32 trust",
    );
    postgres.restart();
    let port = postgres.port;
    let url = |credentials: &str, database: &str| {
        format!("postgres://{credentials}@127.0.0.1:{port}/{database}")
    };

    let passfile = scratch().write("pgpass", format!("127.0.0.1:{port}:*:app:right-secret\r\n"));
    let mut logs = Vec::new();
    for (url, env, expected) in [
        (
            url("app:wrong-secret", "postgres"),
            &[][..],
            "password authentication failed",
        ),
        (
            url("app", "postgres?password=wrong-secret"),
            &[],
            "password authentication failed",
        ),
        (
            url("app", "missing"),
            &[("PGPASSWORD", "right-secret")],
            "does not exist",
        ),
        (
            url("app", "missing"),
            &[("PGPASSWORD", "right-secret\n")],
            "createdb",
        ),
        (
            url("app", "missing"),
            &[("PGPASSFILE", passfile.to_str().unwrap())],
            "createdb",
        ),
        (
            url("app:right-secret", "postgres?colour=blue"),
            &[],
            "colour",
        ),
        (url("app:right@secret", "postgres"), &[], "%40"),
    ] {
        logs.push(refusal(&url, env));
        assert!(logs.last().unwrap().contains(expected), "{logs:?}");
    }
    let server = serve(&url("app:right-secret", "postgres"));
    create(&server.admin, "first");
    postgres.stop();
    eventually("the loss is logged", || {
        server.log().contains("cannot use the database yet")
    });
    logs.extend([
        server.log(),
        server.admin.get("/readyz?verbose").text(),
        server.admin.get(NOTES).text(),
    ]);
    assert!(logs.iter().all(|log| !log.contains("secret")), "{logs:?}");
}
