//! Several replicas on one database.

mod restores;
mod stalls;

use kube_delegate::Storage;

use super::{
    postgres::await_recovery,
    relay::{Network, Relay},
    support::Postgres,
    *,
};

#[tokio::test]
#[ignore = "needs PostgreSQL; use tests/run"]
async fn replicas_can_start_together_on_an_empty_database() {
    for _ in 0..3 {
        let url = Postgres::shared().new_database();
        let replicas: Vec<_> = (0..6).map(|_| Storage::postgres(&url)).collect();
        futures::future::try_join_all(replicas.iter().map(Storage::open))
            .await
            .unwrap();
        assert_eq!(
            Postgres::shared().sql(&url, "SELECT format, history_from FROM kube_delegate_head"),
            "3|1"
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn a_concurrent_history_has_no_lost_update_and_one_order() {
    const WRITERS: usize = 6;
    const ROUNDS: usize = 30;
    let url = Postgres::shared().new_database();
    let replicas = [serve(&url), serve(&url)];
    let counters = ["a", "b", "c"];
    let created = counters.map(|name| {
        version(
            &replicas[0]
                .admin
                .post(NOTES, &note(name, json!({"count": 0})))
                .ok(),
        )
    });
    let watches = replicas
        .each_ref()
        .map(|replica| watch(&replica.admin, created[2]));

    let increment = |here: &Client, there: &Client, name: &str| loop {
        let path = format!("{NOTES}/{name}");
        let mut counter = here.get(&path).ok();
        counter["spec"]["count"] = json!(counter["spec"]["count"].as_u64().unwrap() + 1);
        let reply = here.put(&path, &counter);
        if reply.code != 409 {
            let written = reply.ok();
            assert!(
                version(&there.get(&path).ok()) >= version(&written),
                "the other replica served an old state"
            );
            return written;
        }
    };
    let mut history: Vec<Value> = thread::scope(|scope| {
        let writers = Vec::from_iter((0..WRITERS).map(|writer| {
            let (here, there) = (&replicas[writer % 2].admin, &replicas[1 - writer % 2].admin);
            scope.spawn(move || {
                Vec::from_iter((0..ROUNDS).map(|round| increment(here, there, counters[round % 3])))
            })
        }));
        writers
            .into_iter()
            .flat_map(|writer| writer.join().unwrap())
            .collect()
    });

    history.sort_by_key(version);
    assert!(history.is_sorted_by(|a, b| version(a) < version(b)));
    for name in counters {
        let counts = history
            .iter()
            .filter(|note| note["metadata"]["name"] == name)
            .map(|note| &note["spec"]["count"]);
        assert!(
            counts
                .map(|count| count.as_u64().unwrap() as usize)
                .eq(1..=WRITERS * ROUNDS / 3)
        );
    }
    for events in watches {
        assert!(
            events
                .take(history.len())
                .map(|event| event["object"].clone())
                .eq(history.iter().cloned())
        );
    }
}

/// With no notifications, each write finds that the other replica's came first, unseen.
#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn a_write_behind_another_replicas_is_in_the_next_list_and_in_every_watch() {
    const SILENCE: &str = "
        DO $$ BEGIN
            EXECUTE replace(pg_get_functiondef('kube_delegate_append'::regproc), 'pg_notify(', 'concat(');
        END $$";
    let url = Postgres::shared().new_database();
    let replicas = [serve(&url), serve(&url)];
    Postgres::shared().sql(&url, SILENCE);
    let first = create(&replicas[0].admin, "first");
    let watches = replicas
        .each_ref()
        .map(|replica| watch(&replica.admin, first));

    let mut written = Vec::new();
    for (n, replica) in replicas.iter().cycle().take(40).enumerate() {
        written.push(create(&replica.admin, &format!("n{n:02}")));
        let list = replica
            .admin
            .get(&format!("{NOTES}?resourceVersion=0"))
            .ok();
        assert_eq!(
            Vec::from_iter(list["items"].as_array().unwrap()[1..].iter().map(version)),
            written
        );
    }
    for events in watches {
        assert_eq!(
            Vec::from_iter(
                events
                    .take(written.len())
                    .map(|event| version(&event["object"]))
            ),
            written
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn a_continue_token_works_on_a_replica_that_started_later() {
    let url = Postgres::shared().new_database();
    let first = serve(&url);
    let versions = ["a", "b", "c"].map(|name| create(&first.admin, name));
    let page = first.admin.get(&format!("{NOTES}?limit=1")).ok();
    first.admin.delete(&format!("{NOTES}/b")).ok();
    first
        .admin
        .patch(&format!("{NOTES}/c"), &json!({"spec": {"text": "later"}}))
        .ok();
    create(&first.admin, "d");

    let token = page["metadata"]["continue"].as_str().unwrap();
    let rest = serve(&url)
        .admin
        .get(&format!("{NOTES}?limit=5&continue={token}"))
        .ok();
    assert_eq!(
        Vec::from_iter(rest["items"].as_array().unwrap().iter().map(version)),
        versions[1..]
    );
}

/// A replica that is cut off with a watch open, and another that is not.
fn partitioned(url: &str) -> (Relay, Server, Events, Server) {
    let relay = Relay::to(url, Postgres::shared().port);
    let (behind, ahead) = (serve(&relay.url), serve(url));
    let events = watch(&behind.admin, create(&behind.admin, "first"));
    relay.set(Network::Cut);
    eventually("/readyz fails", || behind.admin.code("/readyz") != 200);
    (relay, behind, events, ahead)
}

fn assert_reloads(relay: &Relay, behind: &Server, mut events: Events, ahead: &Server) {
    relay.set(Network::Sound);
    await_recovery(behind);
    let event = events.event();
    assert_eq!(
        (&event["type"], &event["object"]["code"]),
        (&json!("ERROR"), &json!(410))
    );
    create(&behind.admin, "afterwards");
    assert_eq!(stored(&behind.admin), stored(&ahead.admin));
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn a_replica_that_falls_behind_compaction_reloads() {
    let url = Postgres::shared().new_database();
    let (relay, behind, events, ahead) = partitioned(&url);
    create(&ahead.admin, "gone");
    ahead.admin.delete(&format!("{NOTES}/gone")).ok();
    create(&ahead.admin, "later");
    growth::age_the_history(&url);
    let left = "SELECT count(*) FROM kube_delegate_changes WHERE key = 'default/gone'";
    eventually("obsolete rows are removed", || {
        Postgres::shared().sql(&url, left) == "0"
    });
    assert_reloads(&relay, &behind, events, &ahead);
    assert_eq!(
        Vec::from_iter(stored(&behind.admin).into_keys()),
        ["afterwards", "first", "later"]
    );
}
