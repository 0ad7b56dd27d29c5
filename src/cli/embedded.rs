//! The server's commands, inside a program's own parser.

use std::fmt;

use clap::{ArgMatches, FromArgMatches, Subcommand};

use crate::{ServerBuilder, ServerError};

/// `serve`, `dev`, `manifests` and the server's other commands, for a program that parses its own command line.
///
/// Flatten it into the program's top-level commands, since the Deployment that `manifests` prints runs `serve`.
/// The program's own flags reach that Deployment only if they are `global`, and given to `manifests` after `--`.
/// Declare those before the commands, so that a flag of the server's with the same name can make way.
///
/// ```no_run
/// use kube_delegate::{Server, ServerError, clap::{self, Parser}};
///
/// #[derive(Parser)]
/// enum Operator {
///     /// Create the tables
///     Migrate,
///     #[command(flatten)]
///     Server(kube_delegate::ServerCommand),
/// }
///
/// #[tokio::main]
/// async fn main() -> Result<(), ServerError> {
///     match Operator::parse() {
///         Operator::Migrate => Ok(()),
///         Operator::Server(command) => Server::builder().run_command(command).await,
///     }
/// }
/// ```
#[derive(Clone)]
pub struct ServerCommand(ArgMatches);

impl ServerBuilder {
    /// As [`run`](Self::run), for a [`ServerCommand`] that the program's own parser has read.
    pub async fn run_command(mut self, command: ServerCommand) -> Result<(), ServerError> {
        self.is_embedded = true;
        self.run_matches(command.0).await
    }
}

impl Subcommand for ServerCommand {
    fn augment_subcommands(command: clap::Command) -> clap::Command {
        // Built apart, so that nothing but the commands is added to the program's.
        let ours = super::Command::augment_subcommands(clap::Command::default());
        let global = command
            .get_arguments()
            .filter(|flag| flag.is_global_set())
            .cloned();
        let own = clap::Command::default().args(global);
        command.subcommands(
            ours.get_subcommands()
                .map(|ours| super::prefix_clashing_flags(ours.clone(), &own)),
        )
    }

    fn augment_subcommands_for_update(command: clap::Command) -> clap::Command {
        Self::augment_subcommands(command)
    }

    fn has_subcommand(name: &str) -> bool {
        super::Command::has_subcommand(name)
    }
}

impl FromArgMatches for ServerCommand {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        super::Command::from_arg_matches(matches)?;
        Ok(Self(matches.clone()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

/// Shows no flag, since one may hold a password.
impl fmt::Debug for ServerCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ServerCommand")
            .field(&self.0.subcommand_name().unwrap_or_default())
            .finish()
    }
}
