//! How much may be going on at once, and for how long.

use std::{sync::Arc, time::Duration};

use http::{Version, header, request::Parts};
use tokio::sync::Semaphore;

use super::{
    arrival::{OUT_OF_MEMORY, text_bytes},
    record::Record,
    slots::Slots,
};
use crate::{
    api::{auth::User, store::Verb},
    base::{
        budget::{self, Use},
        duration,
        error::{Error, Result},
        memory::RequestMemory,
        object_size::{self, ObjectSizeOption},
        quantity,
        timing::Timing,
    },
    http::{
        request::{Request, query::Query},
        streams::session::MAX_MESSAGE_BYTES,
        transport::listener::make_room_for_connections,
    },
};

const DEFAULT_READS: u32 = 400;
const DEFAULT_WRITES: u32 = 200;
const DEFAULT_MUTATING_BYTES: usize = 320 << 20;
const DEFAULT_WATCHES: u32 = 20_000;
const DEFAULT_STREAMS: u32 = 1000;
const DEFAULT_CONNECTIONS: u32 = 8000;
/// What is left of 1 GiB by the default cache, the program, and what is outside the budget.
const DEFAULT_BUDGET_BYTES: usize = 656 << 20;

/// A request takes a slot more for this much of headers.
const HEADER_BYTES_PER_SLOT: usize = 16 * 1024;
/// The same for a watch, of which there are far more.
const HEADER_BYTES_PER_WATCH_SLOT: usize = 4 * 1024;
/// A watch keeps its parsed selectors and tries them on every event, so it takes a slot more for this much query.
const QUERY_BYTES_PER_WATCH_SLOT: usize = 512;
/// A watch takes up to 10 KiB, or 25 with a connection to itself.
const HTTP1_WATCH_SLOTS: usize = 3;

/// How much one connection may hold.
#[derive(Clone, Copy)]
pub(crate) struct Buffers {
    pub header_bytes: u32,
    /// In each layer on the way out.
    pub unsent_bytes: usize,
}

/// rustls sends about this much in one system call.
const LARGE_BUFFERS: Buffers = Buffers {
    header_bytes: 1 << 20,
    unsent_bytes: 60 << 10,
};
/// Buffers fill before anyone is authenticated, so all but a few connections have these.
const SMALL_BUFFERS: Buffers = Buffers {
    header_bytes: 32 << 10,
    unsent_bytes: 8 << 10,
};
const FEW_CONNECTIONS: usize = 64;
/// Once no more than one connection in this many is free, the rest are kept for brief requests.
const SPARE_CONNECTIONS: usize = 16;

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
    #[arg(long, value_name = "N", default_value_t = DEFAULT_READS)]
    max_requests_inflight: u32,

    /// Writes in flight beyond this many get 429; 0 is no limit
    #[arg(long, value_name = "N", default_value_t = DEFAULT_WRITES)]
    max_mutating_requests_inflight: u32,

    /// Large writes wait while those in flight would take more memory than this; 0 is no limit
    #[arg(long, value_name = "QUANTITY", default_value = "320Mi", value_parser = quantity::parse_bytes)]
    max_mutating_memory_inflight: usize,

    /// What all requests and connections may hold together; 0 is no limit [default: 656Mi, or more if another limit is raised]
    #[arg(long, value_name = "QUANTITY", value_parser = quantity::parse_bytes)]
    max_memory_inflight: Option<usize>,

    /// Open watches beyond this many get 429; 0 is no limit
    #[arg(long, value_name = "N", default_value_t = DEFAULT_WATCHES)]
    max_watches: u32,

    /// Requests to a program's own routes beyond this many get 429; 0 is no limit
    #[arg(long, value_name = "N", default_value_t = DEFAULT_STREAMS)]
    max_streams: u32,

    /// Connections beyond this many wait to be accepted; 0 is no limit
    #[arg(long, value_name = "N", default_value_t = DEFAULT_CONNECTIONS)]
    max_connections: u32,

    #[command(flatten)]
    pub object_size: ObjectSizeOption,
}

impl LimitOptions {
    /// Unless it is given, it grows in step with whichever other limit has been raised most.
    fn budget_bytes(&self) -> usize {
        let counts = [
            (self.max_requests_inflight, DEFAULT_READS),
            (self.max_mutating_requests_inflight, DEFAULT_WRITES),
            (self.max_watches, DEFAULT_WATCHES),
            (self.max_streams, DEFAULT_STREAMS),
            (self.max_connections, DEFAULT_CONNECTIONS),
        ];
        let sizes = [
            (self.max_mutating_memory_inflight, DEFAULT_MUTATING_BYTES),
            (self.object_size.max_object_size, object_size::DEFAULT),
        ];
        let counts = counts.map(|(given, default)| (given as usize, default as usize));
        let in_step = (counts.into_iter().chain(sizes)).map(|(given, default)| {
            (or_unlimited(given) as f64 / default as f64 * DEFAULT_BUDGET_BYTES as f64) as usize
        });
        let derived = in_step.fold(DEFAULT_BUDGET_BYTES, usize::max);
        self.max_memory_inflight.map_or(derived, or_unlimited)
    }
}

fn or_unlimited(limit: usize) -> usize {
    if limit == 0 { usize::MAX } else { limit }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Load {
    Read,
    Write,
    Watch,
    /// A request to one of the program's own routes, once it has been admitted.
    Stream,
}

pub(crate) struct Limits {
    options: LimitOptions,
    /// By [`Load`].
    slots: [Arc<Slots>; 4],
    pub(crate) memory: RequestMemory,
    max_connections: usize,
    pub(crate) connections: Arc<Semaphore>,
}

impl Limits {
    pub(crate) fn new(options: LimitOptions) -> Self {
        budget::of_process().raise_to(options.budget_bytes());
        let connections =
            or_unlimited(options.max_connections as usize).min(make_room_for_connections());
        let connections = connections.min(Semaphore::MAX_PERMITS);
        let slots = [
            options.max_requests_inflight,
            options.max_mutating_requests_inflight,
            options.max_watches,
            options.max_streams,
        ];
        Self {
            slots: slots.map(Slots::new),
            memory: RequestMemory::new(or_unlimited(options.max_mutating_memory_inflight)),
            max_connections: connections,
            connections: Arc::new(Semaphore::new(connections)),
            options,
        }
    }

    /// Takes a slot among the requests in flight, which `record` holds until the response has been sent.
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
        self.take_slot(load, request, user, record)
    }

    /// Trades the request's slot for a stream's, which has no deadline. Nobody who is refused ever holds one.
    pub(super) fn limit_stream(
        &self,
        request: &Request,
        user: &User,
        record: &mut Record,
    ) -> Result<()> {
        record.deadline = None;
        if let Some(traffic) = &record.connection.traffic
            && request.head.headers.contains_key(header::UPGRADE)
        {
            traffic.may_buffer(MAX_MESSAGE_BYTES);
        }
        self.take_slot(Load::Stream, request, user, record)
    }

    fn take_slot(
        &self,
        load: Load,
        request: &Request,
        user: &User,
        record: &mut Record,
    ) -> Result<()> {
        let is_administrator = user.in_group("system:masters");
        let slots = &self.slots[load as usize];
        let wanted = slots_for(load, &request.head);
        let slot = match load {
            // As in Go, an administrator can always get through to repair things.
            Load::Read | Load::Write if is_administrator => None,
            Load::Read | Load::Write => Some(slots.take(&user.name, wanted, false)?),
            Load::Watch | Load::Stream if self.needs_connection_back(request.head.version) => {
                return Err(Error::too_many_requests(
                    "Too many connections, please try again later.",
                ));
            }
            Load::Watch | Load::Stream if !budget::of_process().has_room(Use::Watch) => {
                return Err(Error::too_many_requests(OUT_OF_MEMORY));
            }
            Load::Watch | Load::Stream => Some(slots.take(&user.name, wanted, is_administrator)?),
        };
        record.begin(load, slot, Timing::new(record.deadline));
        Ok(())
    }

    /// Whether a request has a connection to itself, when so few are left that a health check may find none.
    pub(super) fn needs_connection_back(&self, version: Version) -> bool {
        version < Version::HTTP_2
            && self.connections.available_permits() < self.max_connections / SPARE_CONNECTIONS
    }

    /// For a connection that has just been made. The front proxy sends a request's headers all at once, and speaks for everyone.
    pub(crate) fn buffers(&self, is_front_proxy: bool) -> Buffers {
        let open = self.max_connections - self.connections.available_permits();
        if is_front_proxy || open <= FEW_CONNECTIONS {
            LARGE_BUFFERS
        } else {
            SMALL_BUFFERS
        }
    }

    pub(crate) fn max_object_bytes(&self) -> usize {
        self.options.object_size.max_object_size
    }

    pub(crate) fn max_request_time(&self) -> Duration {
        self.options.request_timeout
    }

    /// The caller's `timeout` can only shorten the server's.
    pub(crate) fn request_timeout(&self, query: &Query) -> Result<Duration> {
        let Some(text) = query.text("timeout") else {
            return Ok(self.max_request_time());
        };
        let magnitude = text.strip_prefix('-').unwrap_or(text);
        let asked = duration::parse(magnitude).map_err(|why| {
            Error::bad_request(format!(
                "invalid timeout specified in the request URL: {why}"
            ))
        })?;
        // As in Go, one that is not positive is no timeout.
        let is_positive = !asked.is_zero() && magnitude == text;
        Ok(if is_positive {
            asked.min(self.max_request_time())
        } else {
            self.max_request_time()
        })
    }

    /// The default is spread out, so that clients that began together do not all come back together.
    pub(crate) fn watch_timeout(&self, query: &Query) -> Result<Duration> {
        let least = u64::from(self.options.min_request_timeout);
        let asked = query
            .number("timeoutSeconds")?
            .filter(|seconds| *seconds > 0);
        Ok(Duration::from_secs(asked.map_or_else(
            || fastrand::u64(least..2 * least),
            i64::unsigned_abs,
        )))
    }
}

fn slots_for(load: Load, head: &Parts) -> usize {
    let header_bytes = text_bytes(&head.headers);
    if load != Load::Watch {
        return 1 + header_bytes / HEADER_BYTES_PER_SLOT;
    }
    let least = if head.version < Version::HTTP_2 {
        HTTP1_WATCH_SLOTS
    } else {
        1
    };
    let query_bytes = head.uri.query().map_or(0, str::len);
    least + header_bytes / HEADER_BYTES_PER_WATCH_SLOT + query_bytes / QUERY_BYTES_PER_WATCH_SLOT
}
