//! Calling a webhook, for admission or conversion, as kube-apiserver's client does:
//! <https://github.com/kubernetes/kubernetes/blob/master/staging/src/k8s.io/apiserver/pkg/util/webhook/client.go>.
//!
//! A webhook whose `failurePolicy` is `Ignore` is skipped if it cannot be called. So whatever that client accepts and
//! this one refuses is a hole in the cluster's policy.

mod address;
mod answer;
mod client;
mod connector;
pub(super) mod metrics;
pub(super) mod reach;

pub(super) use address::ClientConfig;
pub(super) use client::{Client, Failure};
