use std::time::Duration;

use super::token::Lifetimes;
use crate::{ServerError, parse_duration};

const DEFAULT_TTL: Duration = Duration::from_hours(24);
const MAX_TTL: Duration = Duration::from_hours(90 * 24);

#[derive(clap::Args, Clone, Debug)]
pub(crate) struct TokenOptions {
    /// How long a Token lasts if it does not say [default: 24h, or the maximum if that is less]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    token_default_ttl: Option<Duration>,

    /// The longest that a Token may last [default: 2160h]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    token_max_ttl: Option<Duration>,

    /// How long an expired Token is shown before it is deleted
    #[arg(long)]
    #[arg(value_name = "DURATION", default_value = "10s", value_parser = parse_duration)]
    pub(super) token_keep_expired: Duration,

    /// How many Tokens one user may have; 0 is no limit
    #[arg(long, value_name = "N", default_value_t = 500)]
    pub(super) token_max_per_user: usize,

    /// How many Tokens there may be in all; 0 is no limit
    #[arg(long, value_name = "N", default_value_t = 20_000)]
    pub(super) token_max_total: usize,
}

impl TokenOptions {
    pub(super) fn lifetimes(&self) -> Result<Lifetimes, ServerError> {
        let seconds = |ttl: Duration| i64::try_from(ttl.as_secs()).unwrap_or(i64::MAX);
        let max = self.token_max_ttl.unwrap_or(MAX_TTL);
        let default = self.token_default_ttl.unwrap_or(DEFAULT_TTL.min(max));
        if !(1..=seconds(max)).contains(&seconds(default)) {
            return Err(ServerError::new(
                "--token-default-ttl must be at least 1s, and no more than --token-max-ttl",
            ));
        }
        Ok(Lifetimes {
            default: seconds(default),
            max: seconds(max),
        })
    }
}
