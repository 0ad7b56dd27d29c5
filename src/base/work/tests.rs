use std::{pin::pin, sync::mpsc};

use tokio::task::JoinHandle;

use super::*;

const MIB: usize = 1024 * 1024;

fn start<T: Send + 'static>(
    work: Arc<Work>,
    serving: impl Future<Output = Result<T>> + Send + 'static,
) -> JoinHandle<Result<T>> {
    tokio::spawn(async { run(Some(work), pin!(serving)).await })
}

/// Returns only if the runtime's one worker goes on running other tasks meanwhile.
fn wait_for_another_task() {
    let (done, is_done) = mpsc::channel();
    tokio::spawn(async move { done.send(()) });
    is_done.recv_timeout(Duration::from_secs(60)).expect("the worker is held");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn each_kind_of_long_computing_leaves_the_worker_free() {
    let workload = Workload::new(64 * MIB);
    let be_slow = || std::thread::sleep(Duration::from_millis(2));
    let large_object = start(workload.begin("a", None), async {
        let _room = room_for_trees(2 * MIB).await?;
        wait_for_another_task();
        Ok(())
    });
    let large_text = start(workload.begin("b", None), async {
        aside_if_large(MIB, wait_for_another_task);
        Ok(())
    });
    let many_steps = start(workload.begin("c", None), async move {
        be_slow();
        aside_once_slow(wait_for_another_task);
        Ok(())
    });
    let slow_polls = start(workload.begin("d", None), async move {
        be_slow();
        tokio::task::yield_now().await;
        wait_for_another_task();
        Ok(())
    });
    let unknown_user = tokio::spawn(begin_aside(Box::pin(async {
        wait_for_another_task();
        Ok(())
    })));
    for request in [large_object, large_text, many_steps, slow_polls, unknown_user] {
        request.await.unwrap().unwrap();
    }
}

#[tokio::test]
async fn a_user_gets_half_of_the_memory_and_waits_for_more() {
    let workload = Workload::new(128 * MIB);
    let ask = |user, bytes, deadline| start(workload.begin(user, deadline), room_for_trees(bytes));
    let soon = || Some(Instant::now() + Duration::from_millis(20));
    let oversized = ask("alice", 1000 * MIB, None).await.unwrap().unwrap();
    assert_eq!(ask("alice", 2 * MIB, soon()).await.unwrap().err().map(|error| error.code()), Some(429));
    let waiting = ask("alice", 2 * MIB, None);

    let _small = ask("alice", 1000, None).await.unwrap().unwrap();
    let _body = start(workload.begin("alice", None), room_for_body(MIB)).await.unwrap().unwrap();
    let _other_half = ask("bob", 32 * MIB, None).await.unwrap().unwrap();
    assert_eq!(ask("carol", 2 * MIB, soon()).await.unwrap().err().map(|error| error.code()), Some(429));
    assert!(!waiting.is_finished());
    drop(oversized);
    let _granted = waiting.await.unwrap().unwrap();
}

#[tokio::test]
async fn a_turn_is_held_while_computing_and_not_while_waiting() {
    let workload = Workload::new(MIB);
    let free = workload.turns.free.clone();
    let all = free.available_permits();
    let computing = Box::pin(async move {
        let while_computing = free.available_permits();
        tokio::time::sleep(Duration::from_millis(50)).await;
        Ok([while_computing, free.available_permits()])
    });
    assert_eq!(start(workload.begin("alice", None), in_turn(computing)).await.unwrap().unwrap(), [all - 1, all]);

    let _taken = workload.turns.free.acquire_many(all as u32).await.unwrap();
    let impatient = workload.begin("bob", Some(Instant::now() + Duration::from_millis(20)));
    assert_eq!(start(impatient, in_turn(Box::pin(async { Ok(()) }))).await.unwrap().unwrap_err().code(), 429);
}

#[tokio::test]
async fn turns_reuse_one_thread_even_after_a_panic() {
    let workload = Workload::new(MIB);
    let on_thread = |panics: bool| {
        let computing = async move { if panics { panic!("injected") } else { Ok(std::thread::current().id()) } };
        start(workload.begin("alice", None), in_turn(Box::pin(computing)))
    };
    let first = on_thread(false).await.unwrap().unwrap();
    assert!(on_thread(true).await.unwrap_err().is_panic());
    assert_eq!(on_thread(false).await.unwrap().unwrap(), first);
    assert_ne!(first, std::thread::current().id());
}

#[tokio::test]
async fn a_step_that_ignores_its_interruption_cannot_commit_or_succeed() {
    let late = Workload::new(MIB).begin("alice", Some(Instant::now()));
    let served = start(late, async {
        assert!(check_deadline().is_err());
        assert!(commit().is_err());
        Ok(())
    });
    assert_eq!(served.await.unwrap().unwrap_err().code(), 504);
}

#[test]
fn only_accounts_in_use_are_sure_to_be_kept() {
    let workload = Workload::new(MIB);
    let busy = workload.begin("busy", None);
    for n in 0..3 * MAX_IDLE_ACCOUNTS {
        workload.begin(&n.to_string(), None);
    }
    assert!(workload.accounts.lock().by_user.len() < 2 * MAX_IDLE_ACCOUNTS);
    assert!(Arc::ptr_eq(&busy.account, &workload.begin("busy", None).account));
}
