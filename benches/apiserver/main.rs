//! Measures this server beside a real kube-apiserver, and prints the tables of `docs/reference/performance.md`.
//! Run it with `benches/run`, which describes the arguments.

#[path = "../../tests/support/mod.rs"]
mod support;

mod aggregator;
mod chart;
mod cost;
mod cpu;
mod features;
mod growth;
mod history;
mod load;
mod order;
mod program;
mod replicas;
mod rounds;
mod safeguards;
mod size;
mod table;
mod target;
mod transport;
mod typed_store;
mod watchers;

use kube_delegate::BoxError;

fn main() -> Result<(), BoxError> {
    let mut names: Vec<String> = std::env::args()
        .skip(1)
        .filter(|argument| argument != "--bench")
        .collect();
    if names.first().is_some_and(|command| command == "serve") {
        return tokio::runtime::Runtime::new()?.block_on(program::run());
    }
    let feature_names = match names.iter().position(|name| name == "features") {
        Some(at) => names.split_off(at + 1),
        None => Vec::new(),
    };
    let features = choose("feature", features::ALL, &feature_names)?;
    let parts: [(&str, &dyn Fn()); 8] = [
        ("cost", &cost::run),
        ("aggregator", &aggregator::run),
        ("growth", &growth::run),
        ("history", &history::run),
        ("safeguards", &safeguards::run),
        ("replicas", &replicas::run),
        ("transport", &transport::run),
        ("features", &|| features::run(&features)),
    ];
    for (_, run) in choose("part", &parts, &names)? {
        run();
    }
    Ok(())
}

/// Those that are named, or all if none is.
fn choose<'a, T>(
    what: &str,
    all: &'a [(&'a str, T)],
    names: &[String],
) -> Result<Vec<&'a (&'a str, T)>, String> {
    let known: Vec<_> = all.iter().map(|(name, _)| *name).collect();
    if let Some(unknown) = names.iter().find(|name| !known.contains(&name.as_str())) {
        let known = known.join(", ");
        return Err(format!("there is no {what} `{unknown}`; there are {known}"));
    }
    let is_chosen = |name| names.is_empty() || names.iter().any(|it| it == name);
    Ok(all.iter().filter(|(name, _)| is_chosen(*name)).collect())
}
