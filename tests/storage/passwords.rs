//! `--store url-file:PATH`.

use super::{support::Postgres, *};

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn a_new_password_applies_with_no_restart_and_another_database_does_not() {
    let (mut postgres, folder) = (Postgres::start(), scratch());
    postgres.sql(&postgres.url(), "CREATE USER app PASSWORD 'hunter2'");
    for name in ["app", "other"] {
        postgres.sql(
            &postgres.url(),
            &format!("CREATE DATABASE {name} OWNER app"),
        );
    }
    postgres.write(
        "pg_hba.conf",
        "host all postgres 127.0.0.1/32 trust\nhost all app 127.0.0.1/32 scram-sha-256\n",
    );
    postgres.restart();
    let write_url = |password: &str, database: &str| {
        folder.write(
            "url",
            format!(
                "\u{FEFF}postgres://app:{password}@127.0.0.1:{}/{database}\r\n",
                postgres.port
            ),
        )
    };
    let disconnect = || {
        postgres.sql(
            &postgres.url(),
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'app'",
        )
    };
    let server = serve(&format!(
        "url-file:{}",
        write_url("hunter2", "app").display()
    ));
    create(&server.admin, "a");

    write_url("hunter2", "other");
    disconnect();
    eventually("it has reconnected", || {
        server.log().contains("restart to use it") && server.admin.code(NOTES) == 200
    });
    assert!(stored(&server.admin).contains_key("a"));

    postgres.sql(&postgres.url(), "ALTER USER app PASSWORD 'hunter3'");
    disconnect();
    eventually("the old password is refused", || {
        server.admin.code(NOTES) == 503
    });
    write_url("hunter3", "app");
    eventually("the new one is used", || {
        server.admin.post(NOTES, &note("b", json!({}))).code == 201
    });
    assert!(!server.log().contains("hunter"), "{}", server.log());
}

#[test]
fn a_file_that_holds_no_store_is_named_and_not_quoted() {
    let file = scratch().write("url", "postgress://app:hunter2@db/app");
    for store in [
        format!("url-file:{}", file.display()),
        format!("url-file:{}.missing", file.display()),
    ] {
        let message = refusal(&store, &[]);
        assert!(
            message.contains(file.to_str().unwrap()) && !message.contains("hunter2"),
            "{message}"
        );
    }
}
