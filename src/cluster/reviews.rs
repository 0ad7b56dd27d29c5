//! Questions put to the cluster: remembered for a while, and asked once however many callers wait.

use std::{
    fmt::Debug,
    hash::{BuildHasher, Hash},
    sync::Arc,
    time::{Duration, Instant},
};

use backon::{ExponentialBuilder, Retryable};
use foldhash::{HashMap, fast::RandomState};
use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use kube::{Api, api::PostParams};
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::Semaphore;

use crate::base::{
    counters::REVIEW_FAILURES,
    error::{BoxError, Error, Result},
};

const MAX_ANSWERS: usize = 8192;
const MAX_PENDING: usize = 2048;
const MAX_CONCURRENT: usize = 64;
const TIMEOUT: Duration = Duration::from_secs(10);
/// Five attempts, with Go's first pause and growth. With the most jitter they still fit in [`TIMEOUT`].
const BACK_OFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(500))
    .with_factor(1.5)
    .with_jitter()
    .with_max_times(4);

/// Answers of type `A` to questions of type `Q`.
///
/// Answers are filed under a hash that the caller makes from borrowed parts, so that finding one
/// allocates nothing. The whole question is compared too: a collision is only a miss.
pub(super) struct Reviews<Q, A> {
    hasher: RandomState,
    answers: Cache<u64, Arc<Answer<Q, A>>>,
    pending: Mutex<HashMap<Arc<Q>, Pending<A>>>,
    slots: Semaphore,
}

type Pending<A> = Shared<BoxFuture<'static, Result<A>>>;

struct Answer<Q, A> {
    question: Arc<Q>,
    answer: A,
    asked: Instant,
    ttl: Duration,
}

impl<Q, A> Reviews<Q, A>
where
    Q: Hash + Eq + Send + Sync + 'static,
    A: Clone + Send + Sync + 'static,
{
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self {
            hasher: RandomState::default(),
            answers: Cache::new(MAX_ANSWERS),
            pending: Mutex::default(),
            slots: Semaphore::new(MAX_CONCURRENT),
        })
    }

    /// `parts` must hash as the question does.
    pub(super) fn remembered(&self, parts: impl Hash, is_it: impl FnOnce(&Q) -> bool) -> Option<A> {
        let known = self.answers.get(&self.hasher.hash_one(parts))?;
        (known.asked.elapsed() < known.ttl && is_it(&known.question)).then(|| known.answer.clone())
    }

    /// Runs `review`, which gives the answer and how long it holds, unless the question is being
    /// asked already. It runs in a task, so a caller who leaves does not fail the others.
    pub(super) fn ask(
        self: &Arc<Self>,
        question: Q,
        review: impl Future<Output = Result<(A, Duration), BoxError>> + Send + 'static,
        failure: fn(BoxError) -> Error,
    ) -> BoxFuture<'static, Result<A>> {
        let mut pending = self.pending.lock();
        if let Some(waiting) = pending.get(&question) {
            return waiting.clone().boxed();
        }
        if let Some(answer) = self.remembered(&question, |known| *known == question) {
            return std::future::ready(Ok(answer)).boxed();
        }
        if pending.len() >= MAX_PENDING {
            return std::future::ready(Err(Error::too_many_requests(
                "too many callers await review",
            )))
            .boxed();
        }
        let question = Arc::new(question);
        let (reviews, key) = (self.clone(), question.clone());
        let task = tokio::spawn(async move {
            let outcome = tokio::time::timeout(TIMEOUT, async {
                let _slot = reviews.slots.acquire().await?;
                review.await
            });
            let outcome = outcome
                .await
                .unwrap_or_else(|_| Err("the cluster did not answer in time".into()));
            if let Ok((answer, ttl)) = &outcome {
                reviews.remember(question.clone(), answer.clone(), *ttl);
            }
            reviews.pending.lock().remove(&question);
            outcome.map(|(answer, _)| answer).map_err(failure)
        });
        let waiting = task
            .map(|joined| joined.map_err(Error::internal)?)
            .boxed()
            .shared();
        pending.insert(key, waiting.clone());
        waiting.boxed()
    }

    fn remember(&self, question: Arc<Q>, answer: A, ttl: Duration) {
        if !ttl.is_zero() {
            let hash = self.hasher.hash_one(&*question);
            self.answers.insert(
                hash,
                Arc::new(Answer {
                    question,
                    answer,
                    asked: Instant::now(),
                    ttl,
                }),
            );
        }
    }
}

/// Posts a review, trying again after the failures that Go tries again after.
pub(super) async fn submit<K>(api: &Api<K>, review: &K) -> kube::Result<K>
where
    K: kube::Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned,
{
    let attempt = || async {
        let answer = api.create(&PostParams::default(), review).await;
        answer.inspect_err(|_| REVIEW_FAILURES.add([&K::kind(&())]))
    };
    attempt.retry(BACK_OFF).when(is_transient).await
}

fn is_transient(error: &kube::Error) -> bool {
    match error {
        kube::Error::Api(status) => matches!(status.code, 429 | 500 | 503 | 504),
        kube::Error::Service(_) | kube::Error::HyperError(_) => true,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;

    const LONG: Duration = Duration::from_secs(3600);

    #[tokio::test]
    async fn callers_share_one_review_even_if_the_first_leaves() {
        let (reviews, asked) = (Reviews::new(), Arc::new(AtomicUsize::new(0)));
        let mut callers: Vec<_> = (0..50)
            .map(|_| asked.clone())
            .map(|asked| {
                reviews.ask(
                    "may I",
                    async move { Ok((asked.fetch_add(1, SeqCst), LONG)) },
                    Error::internal,
                )
            })
            .collect();
        drop(callers.remove(0));
        assert_eq!(
            futures::future::try_join_all(callers).await.unwrap(),
            [0; 49]
        );
        assert_eq!(
            (asked.load(SeqCst), reviews.remembered("may I", |_| true)),
            (1, Some(0))
        );
        assert_eq!(reviews.remembered("may I", |_| false), None);
    }

    #[tokio::test]
    async fn a_failure_is_not_remembered() {
        let reviews = Reviews::new();
        assert_eq!(
            reviews
                .ask(1, async { Err("down".into()) }, Error::internal)
                .await
                .unwrap_err()
                .code(),
            500
        );
        assert!(
            reviews
                .ask(1, async { Ok((true, LONG)) }, Error::internal)
                .await
                .unwrap()
        );
    }

    #[tokio::test]
    async fn answers_and_waiting_questions_are_bounded() {
        let reviews = Reviews::new();
        (0..3 * MAX_ANSWERS).for_each(|n| reviews.remember(Arc::new(n), (), LONG));
        assert!((MAX_ANSWERS / 2..=MAX_ANSWERS).contains(&reviews.answers.len()));
        let ask = |n| reviews.ask(usize::MAX - n, std::future::pending(), Error::internal);
        (0..MAX_PENDING).for_each(|n| drop(ask(n)));
        assert_eq!(ask(MAX_PENDING).await.unwrap_err().code(), 429);
    }
}
