//! When to look for other replicas' changes.
//!
//! A notification and the read that follows it cost about as much as the commit that they tell of.
//! So while commits come fast, the follower does without notifications, and reads many commits at a time.

use std::time::Duration;

use tokio::time::Instant;

/// The longest that polling delays a watch event. A request that needs the changes does not wait for it.
const PERIOD: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub(super) enum Pace {
    Listening { last_notified: Option<Instant> },
    Polling { next: Instant, revision: u64 },
}

impl Pace {
    pub(super) const QUIET: Self = Self::Listening {
        last_notified: None,
    };

    pub(super) fn is_polling(self) -> bool {
        matches!(self, Self::Polling { .. })
    }

    /// Waits until the database should be looked at. `revision` tells how far the cache has come.
    pub(super) async fn wait(
        &mut self,
        notifications: impl Future<Output = ()>,
        revision: impl Fn() -> u64,
    ) {
        let is_busy = match *self {
            Self::Listening { last_notified } => {
                notifications.await;
                last_notified.is_some_and(|last| last.elapsed() < PERIOD)
            }
            Self::Polling {
                next,
                revision: before,
            } => {
                tokio::time::sleep_until(next).await;
                revision() != before
            }
        };
        let now = Instant::now();
        *self = match is_busy {
            true => Self::Polling {
                next: now + PERIOD,
                revision: revision(),
            },
            false => Self::Listening {
                last_notified: Some(now),
            },
        };
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use super::*;

    #[tokio::test]
    async fn it_polls_from_close_news_until_nothing_has_changed() {
        let mut pace = Pace::QUIET;
        pace.wait(ready(()), || 1).await;
        assert!(!pace.is_polling());
        tokio::time::sleep(PERIOD).await;
        pace.wait(ready(()), || 2).await;
        assert!(!pace.is_polling());

        // However slowly this test runs, that notification is still fresh.
        pace = Pace::Listening {
            last_notified: Some(Instant::now() + Duration::from_secs(3600)),
        };
        pace.wait(ready(()), || 3).await;
        assert!(pace.is_polling());
        pace.wait(pending(), || 4).await;
        assert!(pace.is_polling());
        pace.wait(pending(), || 4).await;
        assert!(!pace.is_polling());
    }
}
