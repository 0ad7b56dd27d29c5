//! What one object must look like to its clients: a register with compare-and-swap.

use std::time::Instant;

use todc_utils::{
    linearizability::{
        WGLChecker,
        history::{Action, History},
    },
    specifications::Specification,
};

/// Each write has a value of its own, so a value also stands for a resourceVersion.
#[derive(Clone, Copy, Debug)]
pub(super) enum Request {
    Read,
    Create(u64),
    Patch(u64),
    Replace { old: u64, new: u64 },
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Answer {
    Found(u64),
    Done,
    NotFound,
    Conflict,
    /// The write may take effect at any later time, or never.
    Unknown,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Call {
    pub(super) request: Request,
    pub(super) answer: Answer,
    pub(super) sent: Instant,
    pub(super) answered: Instant,
}

struct Register;

impl Specification for Register {
    type State = Option<u64>;
    type Operation = (Request, Answer);

    fn init() -> Option<u64> {
        None
    }

    fn apply(&(request, answer): &(Request, Answer), &state: &Option<u64>) -> (bool, Option<u64>) {
        let (right, next) = match (request, state) {
            (Request::Create(value), None) => (Answer::Done, Some(value)),
            (Request::Create(_), Some(_)) => (Answer::Conflict, state),
            (_, None) => (Answer::NotFound, None),
            (Request::Read, Some(value)) => (Answer::Found(value), state),
            (Request::Patch(value), Some(_)) => (Answer::Done, Some(value)),
            (Request::Replace { old, new }, Some(value)) if value == old => {
                (Answer::Done, Some(new))
            }
            (Request::Replace { .. }, Some(_)) => (Answer::Conflict, state),
            (Request::Delete, Some(_)) => (Answer::Done, None),
        };
        (answer == right || answer == Answer::Unknown, next)
    }
}

/// Whether the calls on one object could each have happened at one instant between being sent and answered.
pub(super) fn is_linearizable(calls: &[Call]) -> bool {
    let mut events = Vec::new();
    for (id, call) in calls.iter().enumerate() {
        let operation = (call.request, call.answer);
        events.push(((false, call.sent), id, Action::Call(operation)));
        // An unknown outcome is put after everything else, where taking effect is the same as never doing so.
        events.push((
            (call.answer == Answer::Unknown, call.answered),
            id,
            Action::Response(operation),
        ));
    }
    events.sort_by_key(|(time, ..)| *time);
    let actions = events
        .into_iter()
        .map(|(_, id, action)| (id, action))
        .collect();
    WGLChecker::<Register>::is_linearizable(History::from_actions(actions))
}

#[test]
fn the_checker_rejects_what_a_faulty_store_would_answer() {
    use Answer::{Conflict, Done, Found, NotFound, Unknown};
    use Request::{Create, Delete, Patch, Read, Replace};

    let start = Instant::now();
    let check = |calls: &[(Request, Answer, u64, u64)]| {
        let at = |tick| start + std::time::Duration::from_secs(tick);
        let call = |&(request, answer, sent, answered): &_| Call {
            request,
            answer,
            sent: at(sent),
            answered: at(answered),
        };
        is_linearizable(&Vec::from_iter(
            [(Create(1), Done, 0, 1)].iter().chain(calls).map(call),
        ))
    };
    let swap = |new| Replace { old: 1, new };
    assert!(
        check(&[(Patch(2), Done, 2, 5), (Read, Found(1), 3, 4)]),
        "a read during a write"
    );
    assert!(
        !check(&[(Patch(2), Done, 2, 3), (Read, Found(1), 4, 5)]),
        "a stale read"
    );
    assert!(
        check(&[(swap(2), Conflict, 2, 5), (swap(3), Done, 3, 4)]),
        "one of two swaps wins"
    );
    assert!(
        !check(&[(swap(2), Done, 2, 5), (swap(3), Done, 3, 4)]),
        "a lost update"
    );
    assert!(!check(&[(Read, NotFound, 2, 3)]), "a false 404");
    assert!(
        !check(&[(Delete, Done, 2, 3), (Read, Found(1), 4, 5)]),
        "a deletion that is undone"
    );
    let late = [
        (Patch(2), Unknown, 2, 3),
        (Read, Found(1), 4, 5),
        (Read, Found(2), 6, 7),
    ];
    assert!(check(&late), "a write with no answer takes effect late");
    assert!(
        !check(&[&late[..], &[(Read, Found(1), 8, 9)][..]].concat()),
        "but cannot be taken back"
    );
}
