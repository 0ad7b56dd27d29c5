//! The server's commands, inside a program's own parser.

use std::fmt;

use clap::{ArgMatches, FromArgMatches, Subcommand};

use crate::{ServerBuilder, ServerError};

/// `serve`, `dev`, `manifests` and the server's other commands, for a program that parses its own command line.
///
/// Flatten it into the program's top-level commands, since the Deployment that `manifests` prints runs `serve`.
/// The program's own flags reach that Deployment only if they are `global`, and given to `manifests` after `--`.
///
/// ```no_run
/// use kube_delegate::{Server, ServerError, clap::{self, Parser}};
///
/// #[derive(Parser)]
/// enum Operator {
///     /// Create the tables
///     Migrate,
///     #[command(flatten)]
///     Server(kube_delegate::Command),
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
pub struct Command(ArgMatches);

impl ServerBuilder {
    /// As [`run`](Self::run), for a [`Command`] that the program's own parser has read.
    pub async fn run_command(self, command: Command) -> Result<(), ServerError> {
        self.run_matches(command.0).await
    }
}

impl Subcommand for Command {
    fn augment_subcommands(command: clap::Command) -> clap::Command {
        // Built apart, so that nothing but the commands is added to the program's.
        let ours = super::Command::augment_subcommands(clap::Command::default());
        command.subcommands(ours.get_subcommands().cloned())
    }

    fn augment_subcommands_for_update(command: clap::Command) -> clap::Command {
        Self::augment_subcommands(command)
    }

    fn has_subcommand(name: &str) -> bool {
        super::Command::has_subcommand(name)
    }
}

impl FromArgMatches for Command {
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
impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Command").field(&self.0.subcommand_name().unwrap_or_default()).finish()
    }
}
