//! A controller with a command line of its own, which also serves a PostgreSQL table. See README.md.

mod controller;
mod database;
mod order;
mod orders;

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use k8s_openapi::api::core::v1::ConfigMap;
use kube_delegate::{
    BoxError, Delegate, Feed, Server,
    clap::{self, Parser, Subcommand},
    policy_rule,
};

use self::{controller::Reporter, database::Database, orders::Orders};

/// Reports on a shop's orders
#[derive(Parser)]
struct Cli {
    /// The database that has the table `orders`
    #[arg(long, global = true, env = "DATABASE_URL", hide_env_values = true)]
    #[arg(value_name = "URL", default_value = "postgres://localhost/shop")]
    database: String,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Add the trigger that announces changes to the table
    Migrate,
    #[command(flatten)]
    Server(kube_delegate::ServerCommand),
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let cli = Cli::parse();
    let database = Database::new(cli.database.parse()?);
    let Command::Server(command) = cli.command else {
        return database.migrate().await;
    };

    let orders = Orders {
        database: database.clone(),
        feed: Feed::new(),
    };
    let server = Server::builder();
    let reporter = Arc::new(Reporter::new(server.client(), database.clone()));
    let reports = reporter.reports.clone();
    let server = server
        .resource(Delegate::new(orders.clone()))
        .on_start("orders", async {
            tokio::spawn(keep_following(orders));
            Ok(())
        })
        .ready_while("database", || database.ping())
        .metrics(move || {
            Ok(format!(
                "# TYPE shop_reports_total counter\nshop_reports_total {}",
                reports.load(Ordering::Relaxed)
            ))
        })
        .needs(policy_rule::<ConfigMap>(&["list", "watch", "patch"]))
        // A task runs on the leader alone. This one never ends, so its period does not matter.
        .every("controller", Duration::from_secs(1), || reporter.run());
    Ok(server.run_command(command).await?)
}

async fn keep_following(orders: Orders) {
    loop {
        let error = orders.follow().await.err();
        tracing::warn!(?error, "no connection to the database");
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
