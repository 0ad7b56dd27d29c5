use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    pin::Pin,
    sync::{Arc, OnceLock},
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures::StreamExt;
use http_body::Frame;

use super::{
    leftovers::Leftover,
    stalls::{StallTimer, Stalls},
};
use crate::{
    base::{
        blocking::Steps,
        error::{Error, Result},
        unsent::{self, Unsent, guarded},
    },
    http::{
        pipeline::record::Record,
        render::reply::{Chunks, PIECE_BYTES},
    },
};

/// A body that is produced as it is sent. Its request is in progress until it is dropped.
pub(crate) struct Streamed {
    chunks: Chunks,
    /// What is left of a large chunk.
    rest: Bytes,
    stall_timer: StallTimer,
    steps: Steps,
    record: Box<Record>,
    replies: Arc<Unsent>,
    /// Shared with each piece that hyper has. It is set if any of those outlasts the request.
    left_over: Arc<OnceLock<Leftover>>,
    largest_piece_bytes: usize,
}

impl Drop for Streamed {
    fn drop(&mut self) {
        let bytes = (Arc::strong_count(&self.left_over) - 1) * self.largest_piece_bytes;
        if bytes > 0 {
            (self.left_over).get_or_init(|| Leftover::new(bytes, &self.record, &self.replies));
        }
    }
}

impl Streamed {
    pub(crate) fn new(
        chunks: Chunks,
        record: Record,
        stalls: &Stalls,
        replies: Arc<Unsent>,
    ) -> Self {
        Self {
            chunks,
            rest: Bytes::new(),
            steps: Steps::default(),
            stall_timer: stalls.start_timer(record.deadline, record.patient_until.clone()),
            record: Box::new(record),
            replies,
            left_over: Arc::default(),
            largest_piece_bytes: unsent::MIN_BYTES,
        }
    }

    /// hyper holds what it is given until the client takes it, perhaps after the request has ended. So it is given a
    /// large chunk in pieces, which are copies, so that an unread one does not keep the whole.
    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes>>> {
        if self.rest.is_empty() {
            match ready!(self.poll_chunk(cx)) {
                Some(Ok(chunk)) if chunk.len() > PIECE_BYTES => self.rest = chunk,
                other => return Poll::Ready(other),
            }
        }
        let piece = Bytes::copy_from_slice(&self.rest.split_to(PIECE_BYTES.min(self.rest.len())));
        if self.rest.is_empty() {
            self.rest = Bytes::new();
        }
        Poll::Ready(Some(Ok(piece)))
    }

    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes>>> {
        let poll = || match &self.record.timing {
            Some(timing) => timing.scope(|| self.steps.run(|| self.chunks.poll_next_unpin(cx))),
            None => self.chunks.poll_next_unpin(cx),
        };
        let chunk = catch_unwind(AssertUnwindSafe(poll)).unwrap_or_else(|_| {
            Poll::Ready(Some(Err(Error::internal("the Store's list panicked"))))
        });
        if let Poll::Ready(Some(Err(error))) = &chunk {
            (self.record.code, self.record.cause) = (error.code(), error.hidden_cause());
        }
        chunk
    }
}

impl http_body::Body for Streamed {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>>>> {
        let traffic = self.record.connection.traffic.as_ref();
        if traffic.is_some_and(|it| it.needs_flush()) {
            return Poll::Pending;
        }
        let chunk = self.poll_piece(cx);
        if let (Some(traffic), Poll::Ready(Some(Ok(piece)))) =
            (&self.record.connection.traffic, &chunk)
        {
            traffic.add_unflushed(piece.len());
        }
        // hyper asks again only once it has room, so any chunk may be the one that is left unread.
        self.stall_timer.progress();
        if chunk.is_ready() {
            self.stall_timer.wait_for_client();
        }
        chunk.map_ok(|piece| {
            self.largest_piece_bytes = self.largest_piece_bytes.max(piece.len());
            Frame::data(guarded(piece, self.left_over.clone()))
        })
    }
}
