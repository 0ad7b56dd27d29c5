//! Two replicas under faults, held to linearizability by the checker of Wing, Gong and Lowe.
//!
//! `KUBE_DELEGATE_SEED=N` picks other requests and another order of faults.

mod clients;
mod model;

use std::{
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use self::{
    clients::{Caller, Recording},
    model::{Answer, Call, Request, is_linearizable},
};
use crate::{
    serve,
    support::{Client, Postgres, Server, eventually},
};

const CALLERS: usize = 6;
/// Each fault has objects of its own, which keeps the checker's search small.
const OBJECTS: usize = 3;
/// How many answers every caller must get before a fault, and again after it.
const ANSWERS: usize = 15;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill(usize),
    Restart(usize),
    Freeze(usize, Duration),
    CrashDatabase,
    EndSessions,
}

struct Rig {
    postgres: Postgres,
    replicas: [Server; 2],
}

impl Rig {
    /// Returns once the fault is over, though the replicas may not have recovered yet.
    fn suffer(&mut self, fault: Fault) {
        match fault {
            Fault::Kill(replica) => self.replicas[replica].restart(),
            Fault::Restart(replica) => {
                self.replicas[replica].process.signal("TERM");
                self.replicas[replica].process.wait();
                self.replicas[replica].restart();
            }
            Fault::Freeze(replica, time) => {
                self.replicas[replica].process.signal("STOP");
                thread::sleep(time);
                self.replicas[replica].process.signal("CONT");
            }
            Fault::CrashDatabase => self.postgres.restart(),
            Fault::EndSessions => {
                let end = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'kube-delegate'";
                self.postgres.sql(&self.postgres.url(), end);
            }
        }
    }

    fn clients(&self) -> [Client; 2] {
        self.replicas
            .each_ref()
            .map(|replica| replica.admin.reconnected())
    }

    /// Keeps the callers busy with `names` before, during and after the fault.
    fn record(
        &mut self,
        fault: Fault,
        names: &[String],
        recording: &Recording,
        random: &mut fastrand::Rng,
    ) {
        let clients = Mutex::new(self.clients());
        let answers: [AtomicUsize; CALLERS] = Default::default();
        let is_over = AtomicBool::new(false);
        let all_are_answered = || {
            answers.iter().for_each(|count| count.store(0, Relaxed));
            eventually("every caller is answered", || {
                answers.iter().all(|count| count.load(Relaxed) >= ANSWERS)
            });
        };
        let keep_calling = |index: usize, mut random: fastrand::Rng| {
            let mut caller = Caller::new(recording);
            let mut is_served = true;
            while !is_over.load(Relaxed) {
                let client = clients.lock().unwrap()[index % 2].clone();
                // Each write with no answer doubles the checker's work, so only reads look for a recovery.
                is_served = match is_served {
                    true => caller.call_at_random(&client, names, &mut random),
                    false => caller.list(&client, names),
                };
                answers[index].fetch_add(usize::from(is_served), Relaxed);
                thread::sleep(Duration::from_millis(random.u64(..20)));
            }
        };
        thread::scope(|scope| {
            let _stop = SetOnDrop(&is_over);
            for index in 0..CALLERS {
                let random = random.fork();
                scope.spawn(move || keep_calling(index, random));
            }
            all_are_answered();
            self.suffer(fault);
            *clients.lock().unwrap() = self.clients();
            all_are_answered();
        });
    }
}

/// Ends the callers, even if the test is failing.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn two_replicas_are_linearizable_under_kills_freezes_and_restarts() {
    let seed = std::env::var("KUBE_DELEGATE_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    let mut faults = [
        Fault::Kill(0),
        Fault::Kill(1),
        Fault::Restart(random.usize(..2)),
        Fault::Freeze(0, Duration::from_millis(500)),
        Fault::Freeze(1, Duration::from_secs(3)),
        Fault::CrashDatabase,
        Fault::EndSessions,
    ];
    random.shuffle(&mut faults);

    let postgres = Postgres::start();
    let replicas = [serve(&postgres.url()), serve(&postgres.url())];
    let mut rig = Rig { postgres, replicas };
    let recording = Recording::default();
    let mut all_names = Vec::new();
    for (round, fault) in faults.iter().enumerate() {
        let names = Vec::from_iter((0..OBJECTS).map(|object| format!("round-{round}-{object}")));
        rig.record(*fault, &names, &recording, &mut random);
        all_names.extend(names);
    }
    // No later fault may have undone an earlier round's writes.
    for client in rig.clients() {
        eventually("a last list", || {
            Caller::new(&recording).list(&client, &all_names)
        });
    }

    let histories = recording.calls.into_inner().unwrap();
    for (name, calls) in &histories {
        assert!(
            is_linearizable(calls),
            "seed {seed}, faults {faults:?}, {name}: {calls:#?}"
        );
    }
    let count = |answer| {
        histories
            .values()
            .flatten()
            .filter(|call| call.answer == answer)
            .count()
    };
    let [done, conflicts, unknown] = [Answer::Done, Answer::Conflict, Answer::Unknown].map(count);
    let calls = histories.values().flatten().count();
    println!(
        "seed {seed}: {calls} calls, {done} writes, {conflicts} conflicts, {unknown} writes with no answer"
    );
    assert!(
        done >= 100 && conflicts > 0 && unknown > 0,
        "the history is too tame to show anything"
    );

    let shortest = histories.values().min_by_key(|calls| calls.len()).unwrap();
    assert!(
        !is_linearizable(&with_stale_read(shortest)),
        "the checker took a stale read"
    );
}

/// The history, and then a read that finds a value which the last read had seen replaced.
fn with_stale_read(calls: &[Call]) -> Vec<Call> {
    let last = calls.last().unwrap().answer;
    let mut found = calls
        .iter()
        .map(|call| call.answer)
        .filter(|answer| matches!(answer, Answer::Found(_)));
    let stale = found.find(|answer| *answer != last).unwrap();
    let now = Instant::now();
    [
        calls,
        &[Call {
            request: Request::Read,
            answer: stale,
            sent: now,
            answered: now,
        }][..],
    ]
    .concat()
}
