//! `/debug/loglevel`: which lines this replica logs.

use std::sync::Arc;

use arc_swap::ArcSwap;
use axum::{Router, body::Body, extract::State, response::Response, routing::get};
use tracing::{Level, Metadata, Subscriber, level_filters::LevelFilter, subscriber::Interest};
use tracing_subscriber::{Layer, filter::Targets, layer::Context};

use super::refuse;
use crate::base::error::Error;

const MAX_BYTES: usize = 4096;

/// A filter that can be replaced. Each call site caches its verdict, so logging takes no lock.
#[derive(Clone)]
pub(crate) struct LogLevel(Arc<ArcSwap<Targets>>);

impl LogLevel {
    pub(crate) fn new(targets: Targets) -> Self {
        Self(Arc::new(ArcSwap::from_pointee(targets)))
    }

    pub(crate) fn router(self) -> Router {
        let methods = get(show)
            .put(replace)
            .fallback(async || refuse(&Error::method_not_allowed()));
        Router::new().route("/debug/loglevel", methods.with_state(self))
    }

    fn allows(&self, metadata: &Metadata<'_>) -> bool {
        // For a program's own queries, the PostgreSQL driver's debug lines quote the parameters. kube quotes any
        // answer that it cannot read, which may be a Secret.
        let quotes_objects = *metadata.level() > Level::INFO
            && metadata.target().starts_with("tokio_postgres")
            || metadata.target() == "kube_client::client";
        // kube logs each 5xx as an error, even the one that shows a seal to work. Its callers report real failures.
        let is_kubes_trace = metadata.target() == "kube_client::client::builder";
        let level = if is_kubes_trace {
            Level::DEBUG.max(*metadata.level())
        } else {
            *metadata.level()
        };
        !quotes_objects && self.0.load().would_enable(metadata.target(), &level)
    }
}

impl<S: Subscriber> Layer<S> for LogLevel {
    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        if self.allows(metadata) {
            Interest::always()
        } else {
            Interest::never()
        }
    }

    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        self.allows(metadata)
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Layer::<S>::max_level_hint(&**self.0.load())
    }
}

async fn show(State(level): State<LogLevel>) -> String {
    format!("{}\n", level.0.load())
}

async fn replace(State(level): State<LogLevel>, body: Body) -> Result<String, Response> {
    let bytes = axum::body::to_bytes(body, MAX_BYTES)
        .await
        .unwrap_or_default();
    let targets = str::from_utf8(&bytes).ok().and_then(parse).ok_or_else(|| {
        refuse(&Error::bad_request(
            "the body must be one of off, error, warn, info, debug and trace, or a list such as info,kube_delegate=debug",
        ))
    })?;
    tracing::warn!(level = %targets, "changing the log level");
    level.0.store(Arc::new(targets));
    tracing::callsite::rebuild_interest_cache();
    Ok(show(State(level)).await)
}

/// Stricter than `RUST_LOG`, where a misspelt level is the name of a module, and silences all others.
fn parse(text: &str) -> Option<Targets> {
    let level = |word: &str| {
        word.parse::<LevelFilter>()
            .ok()
            .filter(|_| word.starts_with(char::is_alphabetic))
    };
    let is_module = |name: &str| {
        !name.is_empty()
            && name
                .chars()
                .all(|c| c.is_alphanumeric() || "_:".contains(c))
    };
    text.split(',')
        .map(str::trim)
        .try_fold(Targets::new(), |targets, directive| {
            match directive.split_once('=') {
                None => Some(targets.with_default(level(directive)?)),
                Some((module, word)) => Some(
                    targets.with_target(Some(module).filter(|it| is_module(it))?, level(word)?),
                ),
            }
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_levels_are_accepted() {
        for text in ["debug", "INFO\n", "off", "warn, kube_delegate::http=trace"] {
            assert!(parse(text).is_some(), "{text}");
        }
        for text in [
            "", "loud", "3", "info,", "=debug", "a=", "a=loud", "a b=info",
        ] {
            assert_eq!(parse(text), None, "{text}");
        }
    }

    #[tokio::test]
    async fn an_answer_that_kube_cannot_read_is_not_logged() {
        use tracing_subscriber::layer::SubscriberExt;

        struct Seen(Arc<parking_lot::Mutex<String>>);
        impl<S: Subscriber> Layer<S> for Seen {
            fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
                self.0.lock().push_str(&format!("{event:?}"));
            }
        }
        let (seen, level) = (Arc::default(), LogLevel::new(parse("trace").unwrap()));
        let _guard = tracing::subscriber::set_default(
            tracing_subscriber::registry()
                .with(level)
                .with(Seen(Arc::clone(&seen))),
        );
        let answer = |_| async {
            Ok::<_, std::convert::Infallible>(Response::new(Body::from(r#"{"token":"hunter2"}"#)))
        };
        let client = kube::Client::new(tower::service_fn(answer), "default");
        let error = client
            .request::<bool>(http::Request::new(Vec::new()))
            .await
            .unwrap_err();
        tracing::warn!(%error, "the call failed");
        assert!(seen.lock().contains("the call failed") && !seen.lock().contains("hunter2"));
    }

    #[test]
    fn what_is_shown_can_be_put_back() {
        let mut rng = fastrand::Rng::with_seed(1);
        let words = ["info", "debug", "off", "a=", "a::b=", ",", ",", " ", "é"];
        let texts = (0..5000).map(|_| {
            (0..rng.usize(1..6))
                .map(|_| words[rng.usize(..9)])
                .collect::<String>()
        });
        let accepted: Vec<_> = texts.filter_map(|text| parse(&text)).collect();
        assert!(accepted.len() > 100);
        for targets in accepted {
            assert_eq!(
                parse(&targets.to_string()).map(|it| it.to_string()),
                Some(targets.to_string())
            );
        }
    }
}
