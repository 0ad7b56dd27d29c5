//! PostgreSQL as people run it: several hosts, poolers, schemas and rights.

use std::net::TcpListener;

use super::{
    support::{Postgres, unique},
    *,
};

const TABLES: &str = "SELECT string_agg(schemaname, ' ' ORDER BY schemaname) FROM pg_tables \
                      WHERE tablename = 'kube_delegate_head'";

/// Does as the refusal says, which ends in a statement.
fn follow(refusal: &str, url: &str) {
    let (_, statement) = refusal.trim_end().rsplit_once(" run ").expect(refusal);
    Postgres::shared().sql(url, statement);
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn what_psql_connects_to_is_what_is_served() {
    let postgres = Postgres::shared();
    let url = postgres.new_database();
    let port = postgres.port;
    let database = url.rsplit('/').next().unwrap();
    create(&serve(&url).admin, "here");
    for text in [
        format!("postgresql://127.0.0.1/{database}?port={port}&user=postgres"),
        format!("postgres:///?host=localhost&port={port}&user=postgres&dbname={database}"),
        format!("postgres://postgres@:{port}/{database}?hostaddr=127.0.0.1"),
        format!(
            "{url}?target_session_attrs=primary&gssencmode=disable&client_encoding=UTF8&sslcompression=0&sslsni=1"
        ),
        format!(
            "{url}?keepalives_count=3&keepalives_idle=30&tcp_user_timeout=9000&fallback_application_name=x"
        ),
        format!("host=127.0.0.1 port={port} user=postgres dbname='{database}'"),
    ] {
        assert_eq!(postgres.sql(&text, "SELECT current_database()"), database);
        // As an editor on Windows would save it.
        assert!(
            stored(&serve(&format!("\u{FEFF}{text}\r\n")).admin).contains_key("here"),
            "{text}"
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn the_primary_is_found_behind_a_silent_host_a_closed_port_and_a_standby() {
    let url = Postgres::shared().new_database();
    let mut standby = Postgres::start();
    standby.sql(
        &standby.url(),
        &format!("CREATE DATABASE \"{}\"", url.rsplit('/').next().unwrap()),
    );
    standby.write("standby.signal", "");
    standby.restart();
    assert!(refusal(&standby.url(), &[]).contains("it is a standby"));

    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let others = [
        silent.local_addr().unwrap().port(),
        free_port(),
        standby.port,
    ];
    let others: String = others
        .iter()
        .map(|port| format!("127.0.0.1:{port},"))
        .collect();
    create(
        &serve(&url.replace('@', &format!("@{others}"))).admin,
        "first",
    );
    assert_eq!(Postgres::shared().sql(&url, TABLES), "public");
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer; use tests/run"]
fn a_pooler_must_be_in_session_mode() {
    let postgres = Postgres::shared();
    let url = postgres.new_database();
    for settings in [
        "pool_mode = transaction",
        "pool_mode = transaction\nserver_round_robin = 1\nmin_pool_size = 3",
        "pool_mode = statement",
    ] {
        let (_pooler, pooled) = postgres.pooler(&url, settings);
        let refusal = refusal(&pooled, &[]);
        assert!(refusal.contains("pool_mode = session"), "{refusal}");
    }
    let (_pooler, pooled) = postgres.pooler(&url, "pool_mode = session");
    create(&serve(&pooled).admin, "first");
    assert!(refusal(&format!("{pooled}?options=-cwork_mem%3D8MB"), &[]).contains("ALTER ROLE"));
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn a_refusal_gives_the_statement_that_cures_it() {
    let postgres = Postgres::shared();
    let url = postgres.new_database();
    let role = unique("role");
    postgres.sql(
        &url,
        &format!("CREATE ROLE \"{role}\" LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC"),
    );
    for (query, schemas) in [
        ("", "public"),
        ("&options=-csearch_path%3Dsecond", "public second"),
    ] {
        let store = format!("{url}?user={role}{query}");
        follow(&refusal(&store, &[]), &url);
        let server = serve(&store);
        assert!(stored(&server.admin).is_empty());
        create(&server.admin, "first");
        assert_eq!(postgres.sql(&url, TABLES), schemas);
        assert!(
            server
                .log()
                .contains(&format!("schema={}", schemas.rsplit(' ').next().unwrap())),
            "{}",
            server.log()
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn tables_later_in_the_search_path_are_kept_with_a_warning() {
    let url = Postgres::shared().new_database();
    create(&serve(&url).admin, "kept");
    Postgres::shared().sql(&url, "CREATE SCHEMA second");
    let server = serve(&format!("{url}?options=-csearch_path%3Dsecond,public"));
    assert!(stored(&server.admin).contains_key("kept"));
    assert!(
        server
            .log()
            .contains("begins with second, but the tables are in public"),
        "{}",
        server.log()
    );
    assert_eq!(Postgres::shared().sql(&url, TABLES), "public");
}
