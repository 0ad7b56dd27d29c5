//! Measures this server beside a real kube-apiserver, and prints the tables of `docs/reference/performance.md`.
//! Run it with `benches/run`, which takes the names of the parts to run: `cost`, `aggregator`, `growth`, `replicas`,
//! `transport`.

#[path = "../../tests/support/mod.rs"]
mod support;

mod aggregator;
mod chart;
mod cost;
mod growth;
mod load;
mod order;
mod replicas;
mod target;
mod transport;
mod typed_store;

use std::sync::Arc;

use kube_delegate::{Delegate, Server, ServerError};

use self::{order::Order, typed_store::Orders};

#[derive(clap::Args)]
struct Flags {
    /// Hold each object in an Arc
    #[arg(long)]
    shared: bool,
}

fn main() -> Result<(), ServerError> {
    let arguments: Vec<String> = std::env::args()
        .skip(1)
        .filter(|argument| argument != "--bench")
        .collect();
    // The server with a hand-written Store is this same program.
    if arguments.first().is_some_and(|command| command == "serve") {
        let server = Server::builder();
        let server = match server.flags()? {
            Flags { shared: true } => {
                server.resource(Delegate::shared(Orders::<Arc<Order>>::new()))
            }
            Flags { shared: false } => server.resource(Delegate::new(Orders::<Order>::new())),
        };
        return tokio::runtime::Runtime::new()
            .expect("a runtime")
            .block_on(server.run());
    }
    let parts: [(&str, fn()); 5] = [
        ("cost", cost::run),
        ("aggregator", aggregator::run),
        ("growth", growth::run),
        ("replicas", replicas::run),
        ("transport", transport::run),
    ];
    if let Some(unknown) = arguments
        .iter()
        .find(|argument| parts.iter().all(|(name, _)| name != argument))
    {
        let names = parts.map(|(name, _)| name).join(", ");
        return Err(ServerError::new(format!(
            "there is no part {unknown:?}; there are {names}"
        )));
    }
    for (name, run) in parts {
        if arguments.is_empty() || arguments.iter().any(|argument| argument == name) {
            run();
        }
    }
    Ok(())
}

/// Prints a Markdown table.
fn print_table(headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) {
    println!(
        "\n| {} |\n|---|{}",
        headings.join(" | "),
        "--:|".repeat(headings.len() - 1)
    );
    for row in rows {
        println!("| {} |", row.join(" | "));
    }
}

fn median<const N: usize>(mut values: [f64; N]) -> f64 {
    values.sort_by(f64::total_cmp);
    values[N / 2]
}

/// Three significant digits, or the whole number.
fn figure(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 2.0) as usize;
    format!("{value:.decimals$}")
}
