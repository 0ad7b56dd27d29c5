//! The steps that take objects from etcd to the store.

mod copier;
mod drain;
mod switch;

pub(super) use drain::Drains;
pub(super) use switch::{check_switch, switch};
