//! Sizes and durations, which `BENCH_SHRINK=N` divides by N.

use std::{env, num::NonZeroU32, time::Duration};

pub(crate) fn count(full: u64) -> u64 {
    full.div_ceil(divisor().into())
}

pub(crate) fn time(full: Duration) -> Duration {
    full / divisor()
}

fn divisor() -> u32 {
    let text = env::var("BENCH_SHRINK").unwrap_or("1".into());
    let divisor: NonZeroU32 = text
        .parse()
        .expect("BENCH_SHRINK is a whole number above 0");
    divisor.get()
}
