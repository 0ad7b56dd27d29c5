//! A database that goes back in time. No replica may serve the old history, and no client resume across it.

use super::*;
use crate::support::Output;

/// What a client remembers from before the restore.
struct Remembered {
    versions: Vec<u64>,
    token: String,
}

/// Writes what the restore is going to undo.
fn write_ghosts(client: &Client) -> Remembered {
    let versions = ["ghost-1", "ghost-2"]
        .map(|name| create(client, name))
        .into();
    let page = client.get(&format!("{NOTES}?limit=1")).ok();
    Remembered {
        versions,
        token: page["metadata"]["continue"].as_str().unwrap().into(),
    }
}

fn create_when_possible(client: &Client, name: &str) {
    eventually("a write", || {
        matches!(client.post(NOTES, &note(name, json!({}))).code, 201 | 409)
    });
}

fn assert_new_history(server: &Server, remembered: &Remembered) {
    eventually("a list", || server.admin.code(NOTES) == 200);
    let notes = stored(&server.admin);
    assert_eq!(
        Vec::from_iter(notes.keys()),
        ["kept", "new-1", "new-2", "new-3"]
    );
    assert_eq!(server.admin.code(&format!("{NOTES}/ghost-1")), 404);
    assert_eq!(
        server
            .admin
            .code(&format!("{NOTES}?limit=1&continue={}", remembered.token)),
        410
    );
    for version in &remembered.versions {
        assert_eq!(
            watch(&server.admin, *version).event()["object"]["code"],
            410
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn a_dump_that_is_restored_starts_a_new_history_with_replicas_running_or_not() {
    let postgres = Postgres::shared();
    for are_running in [true, false] {
        let url = postgres.new_database();
        let mut replicas = [serve(&url), growth::serve_with_cache(&url, "0")];
        create(&replicas[0].admin, "kept");
        let dump = Output::of(postgres.command("pg_dump").args(["--clean", &url])).ok();
        let remembered = write_ghosts(&replicas[0].admin);
        let mut events = watch(
            &replicas[1].admin,
            version(&replicas[1].admin.get(NOTES).ok()),
        );

        // The second does not look until the first has brought the counter back to where it was.
        replicas[1]
            .process
            .signal(if are_running { "STOP" } else { "KILL" });
        if !are_running {
            replicas[0].process.kill();
        }
        let file = postgres.write(&support::unique("dump"), &dump);
        Output::of(
            postgres
                .command("psql")
                .args(["-Xq", "-vON_ERROR_STOP=1", &url, "-f"])
                .arg(file),
        )
        .ok();
        if !are_running {
            replicas[0].restart();
        }
        for name in ["new-1", "new-2", "new-3"] {
            create_when_possible(&replicas[0].admin, name);
        }
        if are_running {
            replicas[1].process.signal("CONT");
            assert_eq!(events.event()["object"]["code"], 410);
        } else {
            replicas[1].restart();
        }
        for replica in &replicas {
            assert_new_history(replica, &remembered);
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn a_restore_that_is_under_way_is_not_served() {
    let postgres = Postgres::shared();
    let url = postgres.new_database();
    let server = growth::serve_with_cache(&url, "0");
    create(&server.admin, "kept");
    // As a parallel restore leaves it for a while: the head is back, and a table is not.
    postgres.sql(
        &url,
        "UPDATE kube_delegate_head SET format = format;
         ALTER TABLE kube_delegate_entries DROP CONSTRAINT kube_delegate_entries_pkey;
         CREATE TABLE aside AS TABLE kube_delegate_entries;
         DELETE FROM kube_delegate_entries",
    );
    for _ in 0..3 {
        assert_eq!(server.admin.code(NOTES), 503);
    }
    assert_ne!(server.admin.code("/readyz"), 200);
    postgres.sql(
        &url,
        "INSERT INTO kube_delegate_entries TABLE aside; ALTER TABLE kube_delegate_entries ADD PRIMARY KEY (term, key)",
    );
    await_recovery(&server);
    assert_eq!(Vec::from_iter(stored(&server.admin).into_keys()), ["kept"]);
}

/// A standby that lags is promoted with no replica to see it, or a snapshot of the disk comes back under one.
#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn a_failover_or_a_snapshot_starts_a_new_history() {
    for is_failover in [true, false] {
        let mut postgres = Postgres::start();
        let url = postgres.url();
        let mut server = serve(&url);
        create(&server.admin, "kept");
        let folder = postgres.write("mark", "").parent().unwrap().to_owned();
        let copies = scratch();
        let copy = |from: &Path, to: &Path| {
            Output::of(Command::new("cp").arg("-aT").args([from, to])).ok()
        };
        postgres.stop();
        copy(&folder, &copies.join("data"));
        postgres.restart();
        create_when_possible(&server.admin, "ghost-0");
        let remembered = write_ghosts(&server.admin);

        server
            .process
            .signal(if is_failover { "KILL" } else { "STOP" });
        postgres.stop();
        std::fs::remove_dir_all(&folder).unwrap();
        copy(&copies.join("data"), &folder);
        if is_failover {
            postgres.write("standby.signal", "");
        }
        postgres.restart();
        if is_failover {
            assert_eq!(postgres.sql(&url, "SELECT pg_promote()"), "t");
        }
        let other = serve(&url);
        for name in ["new-1", "new-2", "new-3"] {
            create(&other.admin, name);
        }
        if is_failover {
            server.restart();
        } else {
            server.process.signal("CONT");
        }
        assert_new_history(&server, &remembered);
        assert_new_history(&other, &remembered);
    }
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn a_replica_does_not_sign_tokens_with_a_key_that_a_restore_has_removed() {
    let postgres = Postgres::shared();
    let url = postgres.new_database();
    let replicas = [serve(&url), serve(&url)];
    let dump = Output::of(postgres.command("pg_dump").args(["--clean", &url])).ok();
    let token = json!({"apiVersion": "delegate.example.com/v1", "kind": "Token", "metadata": {"generateName": "t-"}, "spec": {}});
    let issue = || {
        replicas[0]
            .admin
            .post("/apis/delegate.example.com/v1/tokens", &token)
    };
    issue().ok();

    let file = postgres.write(&support::unique("dump"), &dump);
    Output::of(
        postgres
            .command("psql")
            .args(["-Xq1", "-vON_ERROR_STOP=1", &url, "-f"])
            .arg(file),
    )
    .ok();
    let issued = support::eventually_some("a Token", || {
        Some(issue()).filter(|reply| reply.code == 201)
    })
    .json();
    for replica in &replicas {
        let bearer = replica
            .anonymous
            .with_token(issued["status"]["value"].as_str().unwrap());
        eventually("the Token is accepted", || bearer.code(NOTES) == 200);
    }
}
