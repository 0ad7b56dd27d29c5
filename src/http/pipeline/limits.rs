//! How much may be going on at once, and for how long.

use std::{sync::Arc, time::Duration};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::record::Record;
use crate::{
    api::{auth::User, store::Verb},
    base::{
        duration,
        error::{Error, Result},
    },
    http::request::{Request, query::Query},
};

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Limits")]
pub(crate) struct LimitOptions {
    /// How long a request other than a watch may take
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = duration::parse)]
    request_timeout: Duration,

    /// A watch that names no timeout lasts between this many seconds and twice as many
    #[arg(long, value_name = "SECONDS", default_value_t = 1800, value_parser = clap::value_parser!(u32).range(1..))]
    min_request_timeout: u32,

    /// Reads in flight beyond this many get 429; 0 is no limit
    #[arg(long, value_name = "N", default_value_t = 400)]
    max_requests_inflight: u32,

    /// Writes in flight beyond this many get 429; 0 is no limit
    #[arg(long, value_name = "N", default_value_t = 200)]
    max_mutating_requests_inflight: u32,

    /// Open watches beyond this many get 429; 0 is no limit
    #[arg(long, value_name = "N", default_value_t = 20_000)]
    max_watches: u32,

    /// Connections beyond this many wait to be accepted; 0 is no limit
    #[arg(long, value_name = "N", default_value_t = 30_000)]
    max_connections: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Load {
    Read,
    Write,
    Watch,
}

pub(crate) struct Limits {
    options: LimitOptions,
    /// By [`Load`].
    seats: [Arc<Semaphore>; 3],
    pub(crate) connections: Arc<Semaphore>,
}

impl Limits {
    pub(crate) fn new(options: LimitOptions) -> Self {
        let seats =
            |limit: u32| Arc::new(Semaphore::new(if limit == 0 { Semaphore::MAX_PERMITS } else { limit as usize }));
        Self {
            seats: [options.max_requests_inflight, options.max_mutating_requests_inflight, options.max_watches]
                .map(seats),
            connections: seats(options.max_connections),
            options,
        }
    }

    /// Takes a seat among the requests in flight, which `record` holds until the response has been sent.
    pub(super) fn limit(&self, request: &Request, user: &User, record: &mut Record) -> Result<()> {
        // Health checks and discovery take none: a busy server must not look like a dead one.
        if request.info.attributes.path().is_some() {
            return Ok(());
        }
        let load = match request.info.verb {
            Some(Verb::Watch) => Load::Watch,
            _ if request.info.is_mutating() => Load::Write,
            _ => Load::Read,
        };
        // As in Go, an administrator can always get through to repair things.
        let is_exempt = load != Load::Watch && user.in_group("system:masters");
        let seat = if is_exempt { None } else { Some(self.take_seat(load)?) };
        record.begin(load, seat);
        Ok(())
    }

    fn take_seat(&self, load: Load) -> Result<OwnedSemaphorePermit> {
        let seat = self.seats[load as usize].clone().try_acquire_owned();
        seat.map_err(|_| Error::too_many_requests("Too many requests, please try again later."))
    }

    pub(crate) fn max_request_time(&self) -> Duration {
        self.options.request_timeout
    }

    /// The caller's `timeout` can only shorten the server's.
    pub(crate) fn request_timeout(&self, query: &Query) -> Result<Duration> {
        let asked = query.text("timeout").map(duration::parse).transpose();
        let asked =
            asked.map_err(|why| Error::bad_request(format!("invalid timeout specified in the request URL: {why}")))?;
        Ok(asked
            .filter(|asked| !asked.is_zero())
            .map_or(self.max_request_time(), |asked| asked.min(self.max_request_time())))
    }

    /// The default is spread out, so that clients that began together do not all come back together.
    pub(crate) fn watch_timeout(&self, query: &Query) -> Result<Duration> {
        let least = u64::from(self.options.min_request_timeout);
        let asked = query.number("timeoutSeconds")?.filter(|seconds| *seconds > 0);
        Ok(Duration::from_secs(asked.map_or_else(|| fastrand::u64(least..2 * least), i64::unsigned_abs)))
    }
}
