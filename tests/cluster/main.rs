//! The server behind a real kube-apiserver.

#[path = "../support/mod.rs"]
mod support;

mod admission;
mod adoption;
mod alerts;
mod audit;
mod background;
mod cancelled_requests;
mod chart;
mod dashboard;
mod differential;
mod embedded;
mod harness;
mod history;
mod hosts;
mod identity;
mod inflight;
mod installed;
mod kustomization;
mod lost_writes;
mod manifests;
mod notes;
mod openapi;
mod options;
mod own_authorizer;
mod per_user;
mod projection;
mod projection_scopes;
mod query_recipes;
mod serving_certificate;
mod shop;
mod site;
mod status;
mod streams;
mod tokens;
