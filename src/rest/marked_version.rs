//! The resourceVersions of a query's window, which say more than a number can.
//!
//! A client resumes a watch from the version in its last event. But an object that moves into a window has an old
//! version, and in the middle of a difference the client has no state that ever was. And which objects are young enough
//! for a window depends on when it was asked for.
//!
//! | Version | In | A watch of the window |
//! |---|---|---|
//! | `V` | A list, a bookmark, or the last event of a difference if that is of the change at `V` | Goes on from `V` |
//! | `V~now.T` | Those, if the query compares ages | The same, with the rows that were young enough at `T` |
//! | `OWN~at.` and one of those | Any other last event | The same |
//! | `OWN~at.` | The events before the last | Gets 410 |
//!
//! Every other request takes a marked version for what comes before the mark.

use std::borrow::Cow;

use jiff::Timestamp;

use super::list::too_old;
use crate::{api::store::ListOptions, base::error::Result};

const AT: &str = "~at.";
const NOW: &str = "~now.";

pub(super) fn unmarked(given: &str) -> &str {
    let end = [AT, NOW].iter().filter_map(|mark| given.find(mark)).min();
    &given[..end.unwrap_or(given.len())]
}

impl ListOptions {
    pub(super) fn without_mark(&self) -> Cow<'_, Self> {
        match self
            .resource_version()
            .filter(|given| unmarked(given) != *given)
        {
            Some(given) => Cow::Owned(Self {
                resource_version: Some(unmarked(given).into()),
                ..self.clone()
            }),
            None => Cow::Borrowed(self),
        }
    }
}

/// `now` is set if the query compares ages.
pub(super) fn of_window(version: &str, now: Option<Timestamp>) -> String {
    now.map_or(version.into(), |now| {
        format!("{version}{NOW}{}", now.as_microsecond())
    })
}

/// `window` is the version of the state that the event completes, if it does.
pub(super) fn of_event(own: &str, window: Option<&str>) -> String {
    match window {
        Some(window) if window == own => own.into(),
        window => format!("{own}{AT}{}", window.unwrap_or_default()),
    }
}

/// The version of the window that a client has, and what its ages were measured from.
pub(super) fn window_in(given: &str) -> Result<(&str, Option<Timestamp>)> {
    let window = given.split_once(AT).map_or(given, |(_, window)| window);
    let Some((version, now)) = window.split_once(NOW) else {
        return Some((window, None))
            .filter(|_| !window.is_empty())
            .ok_or_else(too_old);
    };
    let now = now
        .parse()
        .ok()
        .and_then(|it| Timestamp::from_microsecond(it).ok());
    Ok((version, Some(now.ok_or_else(too_old)?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_marked_can_be_read_back() {
        let mut random = fastrand::Rng::with_seed(26);
        for _ in 0..500 {
            let [own, version] = [(); 2].map(|()| {
                random
                    .choice(["7", "12", "h-00ff", "h-00ff~3", "a.b"])
                    .unwrap()
            });
            let now = random
                .bool()
                .then(|| Timestamp::from_microsecond(random.i64(0..1 << 52)).unwrap());
            let window = of_window(version, now);
            let [last, earlier] = [Some(&*window), None].map(|window| of_event(own, window));
            assert_eq!(
                [&window, &last, &earlier].map(|it| unmarked(it)),
                [version, own, own]
            );
            assert_eq!(
                [&window, &last].map(|it| window_in(it).unwrap()),
                [(version, now); 2]
            );
            assert_eq!(window_in(&earlier).unwrap_err().code(), 410);
        }
    }
}
