//! The memory in which a client's list, query, watch or history converts its objects, which stay parsed meanwhile.

use std::{pin::pin, sync::Arc};

use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{Call, Endpoint, memory::needed_for};
use crate::{
    api::definition::Version,
    base::{
        error::{Error, Result},
        memory::RequestMemory,
        object::Encoded,
        timing::Timing,
        weight,
    },
};

pub(super) struct ConversionMemory {
    budget: RequestMemory,
    user: String,
}

impl ConversionMemory {
    /// For work that several users share, which must not wait for one of them to read its replies.
    pub(super) fn of_server(&self) -> Arc<Self> {
        Arc::new(Self {
            budget: self.budget.clone(),
            user: String::new(),
        })
    }
}

impl Call<'_> {
    /// `None` for a read that a write makes, since that may hold memory already.
    pub(super) fn conversion_memory(self) -> Option<Arc<ConversionMemory>> {
        let converts = self.endpoint.converter.is_some()
            && matches!(self.ctx.request().verb(), "get" | "list" | "watch");
        self.memory.filter(|_| converts).map(|memory| {
            Arc::new(ConversionMemory {
                budget: memory.clone(),
                user: self.ctx.user().name.clone(),
            })
        })
    }
}

impl Endpoint {
    /// As [`present_all`](Self::present_all), once `memory` has room for the objects that need the converter.
    pub(super) async fn present_within(
        self: &Arc<Self>,
        memory: Option<&Arc<ConversionMemory>>,
        objects: Vec<&mut Encoded>,
        version: &Arc<Version>,
    ) -> Result<()> {
        let to_convert = || (objects.iter()).filter(|it| self.needs_converter(it, version));
        let Some(memory) = memory.filter(|_| to_convert().next().is_some()).cloned() else {
            return self.present_all(objects, version).await;
        };
        let bytes = needed_for(to_convert().map(|it| weight::of(it.as_ref())).sum());
        let (endpoint, version) = (self.clone(), version.clone());
        let mut copies = Vec::from_iter(objects.iter().map(|it| Encoded::clone(it)));
        let convert = async move {
            let _reservation = memory.budget.reserve_to_parse(&memory.user, bytes).await?;
            endpoint
                .present_all(copies.iter_mut().collect(), &version)
                .await?;
            Ok(copies)
        };
        let timing = Timing::current();
        // A reply is not polled while its client is behind, and must not keep the memory meanwhile.
        let converting =
            tokio::spawn(async move { timing.run(pin!(convert)).await }.in_current_span());
        let converted = AbortOnDropHandle::new(converting).await;
        let converted = converted.map_err(|_| Error::internal("a conversion panicked"))??;
        for (object, copy) in objects.into_iter().zip(converted) {
            *object = copy;
        }
        Ok(())
    }
}
