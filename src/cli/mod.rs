//! The commands and flags that every server gets.

#[cfg(feature = "database")]
mod administrator;
#[cfg(feature = "sqlite")]
mod backup;
mod dev;
pub(crate) mod embedded;
#[cfg(feature = "database")]
mod export;
#[cfg(feature = "database")]
mod import;
mod logging;
mod manifests;
mod private_file;
mod resources;
mod secret_flags;
mod serve_check;
#[cfg(feature = "database")]
mod stored;
#[cfg(feature = "database")]
mod survey;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand, error::ErrorKind};
use futures::future::BoxFuture;

use self::{
    dev::DevOptions, logging::LoggingOptions, manifests::ManifestsCommand,
    resources::ResourceOptions,
};
use crate::{
    Server, ServerBuilder, ServerConfig, ServerError,
    server::{CommonOptions, Mode, ServeOptions},
};

/// A Kubernetes aggregated API server.
#[derive(Parser)]
#[command(version, max_term_width = 120)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve behind a cluster, which says who may do what
    Serve {
        #[command(flatten)]
        resources: ResourceOptions,
        #[command(flatten)]
        serve: Box<ServeOptions>,
        #[command(flatten)]
        common: CommonOptions,
        #[command(flatten)]
        logging: LoggingOptions,
    },
    /// Serve on loopback with no cluster, and write a kubeconfig for kubectl
    Dev {
        #[command(flatten)]
        dev: DevOptions,
        #[command(flatten)]
        resources: ResourceOptions,
        #[command(flatten)]
        common: CommonOptions,
        #[command(flatten)]
        logging: LoggingOptions,
    },
    /// Print the YAML that installs this server in a cluster
    Manifests(Box<ManifestsCommand>),
    /// Copy a whole store to one file, even while its server runs
    #[cfg(feature = "sqlite")]
    Backup(backup::BackupCommand),
    /// Put a backup in the place of a store; SQLite's server must be stopped
    #[cfg(feature = "sqlite")]
    Restore(backup::RestoreCommand),
    /// Copy existing objects into the store, from a cluster or from files; safe to run again
    #[cfg(feature = "database")]
    Import(import::ImportCommand),
    /// Write out the store's objects, for `import` or `kubectl create -f`
    #[cfg(feature = "database")]
    Export(export::ExportCommand),
    /// Rank the cluster's CRDs by size, or preview the adoption of one group; it changes nothing
    #[cfg(feature = "database")]
    Survey(survey::SurveyCommand),
    /// Move an adopted API group back to etcd, while its server runs; safe to run again
    #[cfg(feature = "database")]
    Release(administrator::ReleaseCommand),
    /// Show what a database has lost, keep what the lost objects owned, and serve it again; safe to run again
    #[cfg(feature = "database")]
    Resume(administrator::ResumeCommand),
}

impl ServerBuilder {
    /// Reads the command line and does as it says. A server runs until SIGTERM or Ctrl-C, and then drains.
    ///
    /// Logging to standard error is set up too, unless the program has installed a `tracing` subscriber.
    pub async fn run(self) -> Result<(), ServerError> {
        let matches = self.matches()?;
        self.run_matches(matches).await
    }

    /// Boxed, so that the commands are compiled here, and not again in every program.
    #[inline(never)]
    fn run_matches(self, matches: clap::ArgMatches) -> BoxFuture<'static, Result<(), ServerError>> {
        Box::pin(self.dispatch(matches))
    }

    async fn dispatch(mut self, matches: clap::ArgMatches) -> Result<(), ServerError> {
        self.owns_process = true;
        match Cli::from_arg_matches(&matches)
            .map_err(ServerError::usage)?
            .command
        {
            Command::Manifests(command) => command.print(self, &matches),
            #[cfg(feature = "sqlite")]
            Command::Backup(command) => command.run().await,
            #[cfg(feature = "sqlite")]
            Command::Restore(command) => command.run().await,
            #[cfg(feature = "database")]
            Command::Import(command) => command.run(self).await,
            #[cfg(feature = "database")]
            Command::Export(command) => command.run(self).await,
            #[cfg(feature = "database")]
            Command::Release(command) => command.run().await,
            #[cfg(feature = "database")]
            Command::Resume(command) => command.run().await,
            #[cfg(feature = "database")]
            Command::Survey(command) => command.run().await,
            Command::Serve {
                resources,
                serve,
                common,
                logging,
            } => {
                self.log_level = logging.install()?;
                let config = ServerConfig {
                    mode: Mode::Delegated(serve),
                    common,
                };
                serve_until_signal(resources.add_to(self)?.start(config)).await
            }
            Command::Dev {
                dev,
                resources,
                common,
                logging,
            } => {
                self.log_level = logging.install()?;
                serve_until_signal(dev.start(resources.add_to_dev(self)?, common)).await
            }
        }
    }

    /// Adds the program's own flags to every command, and returns their values. Call it at most once.
    /// It reads the command line at once, so `--help` ends the process here.
    ///
    /// ```no_run
    /// use kube_delegate::{Server, clap};
    ///
    /// #[derive(clap::Args)]
    /// struct Flags {
    ///     /// What to say
    ///     #[arg(long, default_value = "hello")]
    ///     greeting: String,
    /// }
    ///
    /// let server = Server::builder();
    /// let Flags { greeting } = server.flags()?;
    /// # Ok::<(), kube_delegate::ServerError>(())
    /// ```
    pub fn flags<F: clap::Args>(&self) -> Result<F, ServerError> {
        self.own_flags
            .set(F::augment_args)
            .map_err(|_| ServerError::new("`flags` can be called only once"))?;
        check_own_flags(&self.own_command())?;
        let matches = self.matches()?;
        F::from_arg_matches(
            matches
                .subcommand()
                .map_or(&matches, |(_, matches)| matches),
        )
        .map_err(ServerError::usage)
    }

    /// The program's own flags alone.
    fn own_command(&self) -> clap::Command {
        self.own_flags
            .get()
            .into_iter()
            .fold(clap::Command::default(), |command, add| add(command))
    }

    fn command(&self) -> clap::Command {
        let mut command =
            Cli::command().mut_subcommands(|it| prefix_clashing_flags(it, &self.own_command()));
        if let Some((name, version)) = &self.program {
            let ours = env!("CARGO_PKG_VERSION");
            command = command
                .name(name)
                .version(format!("{version} (kube-delegate {ours})"));
        }
        if let Some(add) = self.own_flags.get() {
            command = command.mut_subcommands(|command| {
                // The doc comment of the program's struct must not become the command's.
                let about = command.get_about().cloned().unwrap_or_default();
                add(command.next_help_heading("This server"))
                    .about(about)
                    .long_about(None)
            });
        }
        command
    }

    fn matches(&self) -> Result<clap::ArgMatches, ServerError> {
        self.command()
            .try_get_matches()
            .map_err(|error| match error.kind() {
                ErrorKind::DisplayHelp
                | ErrorKind::DisplayVersion
                | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => error.exit(),
                _ => ServerError::usage(error),
            })
    }
}

/// A program may well have a `--namespace` or an `--output` of its own. The flags that only one of our commands has
/// then go by their id, which starts with one of these: `--install-namespace`, `--export-output`.
const FLAG_PREFIXES: [&str; 6] = [
    "survey-", "install-", "import-", "export-", "release-", "resume-",
];

fn prefix_clashing_flags(command: clap::Command, own: &clap::Command) -> clap::Command {
    command.mut_args(|mut arg| {
        let id = arg.get_id().to_string();
        if arg.is_positional() || !FLAG_PREFIXES.iter().any(|prefix| id.starts_with(prefix)) {
            return arg;
        }
        if own
            .get_arguments()
            .any(|other| other.get_short() == arg.get_short())
        {
            arg = arg.short(None);
        }
        if own
            .get_arguments()
            .any(|other| other.get_long() == arg.get_long())
        {
            arg.long(id)
        } else {
            arg
        }
    })
}

/// Fails if the program has a flag of the same name as one that keeps its name.
fn check_own_flags(own: &clap::Command) -> Result<(), ServerError> {
    let ours = Cli::command().mut_subcommands(|command| prefix_clashing_flags(command, own));
    for flag in ours
        .get_subcommands()
        .flat_map(clap::Command::get_arguments)
    {
        let clashes = |other: &&clap::Arg| {
            other.get_id() == flag.get_id()
                || (flag.get_long().is_some() && other.get_long() == flag.get_long())
        };
        if let Some(other) = own.get_arguments().find(clashes) {
            let name = other.get_id();
            return Err(ServerError::new(format!(
                "the program's flag `{name}` is one of the server's too; rename it"
            )));
        }
    }
    Ok(())
}

/// A signal during start-up abandons it, since a hook may take any time and there is nothing to drain yet.
async fn serve_until_signal(
    start: impl Future<Output = Result<Server, ServerError>>,
) -> Result<(), ServerError> {
    let mut stop = std::pin::pin!(stop_signal()?);
    tokio::select! {
        server = start => server?.serve_until(stop).await,
        () = &mut stop => Ok(()),
    }
}

/// Listens from now on, and not only once it is awaited.
#[cfg(unix)]
fn stop_signal() -> Result<impl Future<Output = ()>, ServerError> {
    use tokio::signal::unix::{SignalKind, signal};

    let listen = |kind| {
        signal(kind).map_err(|error| ServerError::caused_by("cannot listen for signals", error))
    };
    let (mut terminate, mut interrupt) = (
        listen(SignalKind::terminate())?,
        listen(SignalKind::interrupt())?,
    );
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn stop_signal() -> Result<impl Future<Output = ()>, ServerError> {
    Ok(async { tokio::signal::ctrl_c().await.unwrap_or_default() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_programs_own_flags_keep_their_names() {
        #[derive(clap::Args)]
        struct Flags {
            #[arg(short, long)]
            output: Option<String>,
            #[arg(long)]
            dry_run: bool,
        }
        let server = Server::builder();
        server
            .own_flags
            .set(<Flags as clap::Args>::augment_args)
            .unwrap();
        server.command().debug_assert();
        for line in [
            "x export -o wide --export-output json",
            "x import --dry-run --import-dry-run",
        ] {
            server
                .command()
                .try_get_matches_from(line.split(' '))
                .unwrap();
        }
    }

    #[test]
    fn a_flag_that_serve_has_too_is_refused() {
        let own = clap::Command::default().arg(clap::Arg::new("streams").long("max-streams"));
        assert!(
            check_own_flags(&own)
                .unwrap_err()
                .to_string()
                .contains("`streams`")
        );
    }

    /// `UPDATE_DOCS=1 cargo test --lib cli` writes the page anew.
    #[test]
    fn the_manual_lists_every_flag_as_help_does() {
        const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference/flags.md");
        let mut groups: Vec<(String, String, Vec<&str>)> = Vec::new();
        let mut cli = Server::builder().command();
        cli.build();
        for command in cli
            .get_subcommands()
            .filter(|command| command.get_name() != "help")
        {
            for flag in command
                .get_arguments()
                .filter(|flag| flag.get_id() != "help")
            {
                let help = flag.get_help().expect("every flag has help").to_string();
                let default = flag
                    .get_default_values()
                    .first()
                    .filter(|_| flag.get_action().takes_values());
                let default = default
                    .map(|value| format!(" [default: {}]", value.display()))
                    .unwrap_or_default();
                let heading = flag.get_help_heading().unwrap_or("Other").to_owned();
                let row = format!(
                    "`{flag}` | {}{default}",
                    help.replace('|', "\\|").replace('*', "\\*")
                );
                match groups.iter_mut().find(|(_, other, _)| *other == row) {
                    Some((.., commands)) => commands.push(command.get_name()),
                    None => groups.push((heading, row, vec![command.get_name()])),
                }
            }
        }
        let written = std::fs::read_to_string(PAGE).unwrap();
        let mut page = written.split("\n## ").next().unwrap().to_owned();
        while let Some(heading) = groups.first().map(|(heading, ..)| heading.clone()) {
            page += &format!("\n## {heading}\n\n| Flag | Meaning | Commands |\n|---|---|---|\n");
            for (_, row, commands) in groups.extract_if(.., |(other, ..)| *other == heading) {
                page += &format!("| {row} | {} |\n", commands.join(", "));
            }
        }
        if std::env::var_os("UPDATE_DOCS").is_some() {
            std::fs::write(PAGE, &page).unwrap();
        }
        assert_eq!(std::fs::read_to_string(PAGE).unwrap(), page);
    }
}
