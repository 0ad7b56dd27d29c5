//! Admission, compared with what kube-apiserver does for the same CRD.

mod lifecycle;
mod policies;
mod twins;
mod webhook_server;
mod webhooks;
