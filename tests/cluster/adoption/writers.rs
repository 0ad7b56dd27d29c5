//! Clients that go on writing through a move, and remember what was acknowledged.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use serde_json::{Value, json};

use crate::{
    shop::{NOTES, note},
    support::{Client, Reply},
};

/// What one writer was told.
#[derive(Default)]
struct Ledger {
    /// The uid and count of each Note that must exist.
    present: BTreeMap<String, (Value, usize)>,
    deleted: Vec<String>,
}

/// Creates, changes and deletes Notes through each client while `work` runs. Then checks that every acknowledged
/// write holds, and that the only refusals were ones that clients retry.
pub(super) fn while_writing(clients: &[&Client], keeps_uids: bool, work: impl FnOnce()) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let stopped = &AtomicBool::new(false);
    let ledgers: Vec<_> = thread::scope(|scope| {
        let stop = Stop(stopped);
        let writers: Vec<_> = clients
            .iter()
            .map(|&client| scope.spawn(move || write(client, stopped)))
            .collect();
        work();
        drop(stop);
        writers
            .into_iter()
            .map(|writer| writer.join().unwrap())
            .collect()
    });

    let list = clients[0].get(NOTES).ok();
    let find = |name: &str| {
        list["items"]
            .as_array()
            .unwrap()
            .iter()
            .find(|note| note["metadata"]["name"] == name)
    };
    for ledger in ledgers {
        assert!(
            !ledger.present.is_empty() && !ledger.deleted.is_empty(),
            "a writer never got through"
        );
        for (name, (uid, count)) in ledger.present {
            let note = find(&name).unwrap_or_else(|| panic!("{name} is lost"));
            assert!(
                note["spec"]["count"].as_u64().unwrap() >= count as u64,
                "a change to {name} is lost"
            );
            assert!(
                !keeps_uids || note["metadata"]["uid"] == uid,
                "{name} has another uid"
            );
        }
        for name in ledger.deleted {
            assert_eq!(find(&name), None, "{name} is back");
        }
    }
}

fn write(client: &Client, stopped: &AtomicBool) -> Ledger {
    let mut ledger = Ledger::default();
    let writer = crate::support::unique("live");
    for step in 1.. {
        thread::sleep(Duration::from_millis(100));
        if stopped.load(Ordering::Relaxed) {
            break;
        }
        let name = format!("{writer}-{step:06}");
        if let Some(created) = acknowledged(client.post(NOTES, &note(json!({"name": name})))) {
            ledger
                .present
                .insert(name, (created["metadata"]["uid"].clone(), 0));
        }
        if let Some(mut first) = ledger.present.first_entry()
            && acknowledged(client.patch(
                &format!("{NOTES}/{}", first.key()),
                &json!({"spec": {"count": step}}),
            ))
            .is_some()
        {
            first.get_mut().1 = step;
        }
        // After a refusal it may or may not exist, so it is forgotten either way.
        if step % 3 != 0 && ledger.present.len() > 1 {
            let (name, _) = ledger.present.pop_first().unwrap();
            ledger
                .deleted
                .extend(acknowledged(client.delete(&format!("{NOTES}/{name}"))).map(|_| name));
        }
    }
    ledger
}

#[track_caller]
fn acknowledged(reply: Reply) -> Option<Value> {
    (!matches!(reply.code, 429 | 503)).then(|| reply.ok())
}
