//! Admission and conversion webhooks, compared with what kube-apiserver does for the same CRD.

mod calling;
mod conversion;
mod lifecycle;
mod matching;
mod mutations;
mod policies;
mod quotas;
pub(crate) mod raw_webhook;
mod rights;
mod side_by_side;
mod upgrades;
pub(crate) mod webhook_server;
mod webhooks;
