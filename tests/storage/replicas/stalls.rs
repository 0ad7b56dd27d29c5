//! A replica that stops at the worst moment must not stop the others.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::*;

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn a_replica_that_freezes_among_large_writes_holds_nobody_up() {
    let url = Postgres::shared().new_database();
    let healthy = serve(&url);
    let mut frozen = serve(&url);
    let mut random = fastrand::Rng::with_seed(6);
    let text: String = (0..300_000).map(|_| random.alphanumeric()).collect();
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        for client in [&healthy.admin, &frozen.admin, &frozen.admin] {
            let is_over = &is_over;
            let text = &text;
            scope.spawn(move || {
                while !is_over.load(Relaxed) {
                    client.post(
                        NOTES,
                        &note(&support::unique("large"), json!({"text": text})),
                    );
                }
            });
        }
        let mut codes = Vec::new();
        for round in 0..10 {
            thread::sleep(std::time::Duration::from_millis(random.u64(..100)));
            frozen.process.signal("STOP");
            codes.push(
                healthy
                    .admin
                    .post(NOTES, &note(&format!("round-{round}"), json!({})))
                    .code,
            );
            frozen.process.signal("CONT");
        }
        is_over.store(true, Relaxed);
        assert_eq!(codes, [201; 10]);
    });
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn a_replica_that_is_cut_off_inside_its_commit_loses_the_lock() {
    let postgres = Postgres::shared();
    let url = postgres.new_database();
    let relay = Relay::to(&url, postgres.port);
    let healthy = serve(&url);
    let stalled = serve(&relay.url);
    create(&stalled.admin, "first");
    relay.set(Network::StalledWithin("half-sent"));
    thread::scope(|scope| {
        let write = scope.spawn(|| {
            stalled
                .admin
                .post(NOTES, &note("half-sent", json!({})))
                .code
        });
        let holders = "SELECT count(*) FROM pg_stat_activity WHERE backend_xid = (SELECT xmax FROM kube_delegate_head)";
        eventually("it holds the lock", || postgres.sql(&url, holders) == "1");
        assert_eq!(healthy.admin.code(&format!("{NOTES}/first")), 200);
        assert_eq!(
            postgres.sql(&url, holders),
            "1",
            "the read waited for the lock"
        );

        create(&healthy.admin, "second");
        relay.set(Network::Sound);
        assert_eq!(write.join().unwrap(), 503);
    });
    eventually("it recovers", || stalled.admin.code(NOTES) == 200);
    assert_eq!(
        Vec::from_iter(stored(&stalled.admin).into_keys()),
        ["first", "second"]
    );
}
