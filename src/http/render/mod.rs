//! Writing a reply: objects, tables, lists and watch events.

mod events;
pub(super) mod list;
pub(super) mod object;
pub(super) mod reply;
pub(super) mod typed;
pub(super) mod watch;
