//! The commands and flags that every server gets.

mod administrator;
#[cfg(feature = "sqlite")]
mod backup;
mod dev;
pub(crate) mod embedded;
mod export;
mod import;
mod logging;
mod manifests;
mod private_file;
mod resources;
mod secret_flags;
mod serve_check;
mod stored;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand, error::ErrorKind};
use futures::future::BoxFuture;

use self::{
    administrator::{ReleaseCommand, ResumeCommand},
    dev::DevOptions,
    export::ExportCommand,
    import::ImportCommand,
    logging::LoggingOptions,
    manifests::ManifestsCommand,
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
    /// Copy a SQLite store to one file, even while its server runs
    #[cfg(feature = "sqlite")]
    Backup(backup::BackupCommand),
    /// Put a backup in the place of a SQLite store, whose server must be stopped
    #[cfg(feature = "sqlite")]
    Restore(backup::RestoreCommand),
    /// Copy existing objects into the store, from a cluster or from files; safe to run again
    Import(ImportCommand),
    /// Write out the store's objects, for `import` or `kubectl create -f`
    Export(ExportCommand),
    /// Move an adopted API group back to etcd, while its server runs; safe to run again
    Release(ReleaseCommand),
    /// Show what a database has lost, keep what the lost objects owned, and serve it again; safe to run again
    Resume(ResumeCommand),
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
        Box::pin(self.obey(matches))
    }

    async fn obey(mut self, matches: clap::ArgMatches) -> Result<(), ServerError> {
        match Cli::from_arg_matches(&matches).map_err(ServerError::usage)?.command {
            Command::Manifests(command) => command.print(self, &matches),
            #[cfg(feature = "sqlite")]
            Command::Backup(command) => command.run(),
            #[cfg(feature = "sqlite")]
            Command::Restore(command) => command.run(),
            Command::Import(command) => command.run(self).await,
            Command::Export(command) => command.run(self).await,
            Command::Release(command) => command.run().await,
            Command::Resume(command) => command.run().await,
            Command::Serve { resources, serve, common, logging } => {
                self.log_level = logging.install()?;
                let config = ServerConfig { mode: Mode::Delegated(serve), common };
                serve_until_signal(resources.add_to(self)?.start(config)).await
            }
            Command::Dev { dev, resources, common, logging } => {
                self.log_level = logging.install()?;
                serve_until_signal(dev.start(resources.with_tokens().add_to(self)?, common)).await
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
        self.own_flags.set(F::augment_args).map_err(|_| ServerError::new("`flags` can be called only once"))?;
        let matches = self.matches()?;
        F::from_arg_matches(matches.subcommand().map_or(&matches, |(_, matches)| matches)).map_err(ServerError::usage)
    }

    /// The program's own flags alone.
    fn own_command(&self) -> clap::Command {
        self.own_flags.get().into_iter().fold(clap::Command::default(), |command, add| add(command))
    }

    fn command(&self) -> clap::Command {
        let mut command = Cli::command().mut_subcommands(|it| make_way(it, &self.own_command()));
        if let Some(add) = self.own_flags.get() {
            command = command.mut_subcommands(|command| {
                // The doc comment of the program's struct must not become the command's.
                let about = command.get_about().cloned().unwrap_or_default();
                add(command.next_help_heading("This server")).about(about).long_about(None)
            });
        }
        command
    }

    fn matches(&self) -> Result<clap::ArgMatches, ServerError> {
        self.command().try_get_matches().map_err(|error| match error.kind() {
            ErrorKind::DisplayHelp
            | ErrorKind::DisplayVersion
            | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => error.exit(),
            _ => ServerError::usage(error),
        })
    }
}

/// A program may well have a `--namespace` or an `--output` of its own. Ours then goes by its id, such as
/// `--install-namespace`.
fn make_way(command: clap::Command, own: &clap::Command) -> clap::Command {
    command.mut_args(|mut arg| {
        let id = arg.get_id().to_string();
        if !["adopt-", "install-", "import-", "export-", "limit-", "release-", "resume-"]
            .iter()
            .any(|prefix| id.starts_with(prefix))
            || arg.is_positional()
        {
            return arg;
        }
        if own.get_arguments().any(|other| other.get_short() == arg.get_short()) {
            arg = arg.short(None);
        }
        if own.get_arguments().any(|other| other.get_long() == arg.get_long()) { arg.long(id) } else { arg }
    })
}

/// A signal during start-up abandons it, since a hook may take any time and there is nothing to drain yet.
async fn serve_until_signal(start: impl Future<Output = Result<Server, ServerError>>) -> Result<(), ServerError> {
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

    let listen = |kind| signal(kind).map_err(|error| ServerError::caused_by("cannot listen for signals", error));
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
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
        server.own_flags.set(<Flags as clap::Args>::augment_args).unwrap();
        server.command().debug_assert();
        for line in ["x export -o wide --export-output json", "x import --dry-run --import-dry-run"] {
            server.command().try_get_matches_from(line.split(' ')).unwrap();
        }
    }

    /// A released program may have a flag of any other name.
    #[test]
    fn a_flag_that_the_first_release_lacked_makes_way() {
        const RELEASED: &str = "authentication-kubeconfig authentication-skip-lookup \
            authentication-token-webhook-cache-ttl authentication-tolerate-lookup-failure \
            authorization-always-allow-paths authorization-kubeconfig \
            authorization-webhook-cache-authorized-ttl authorization-webhook-cache-unauthorized-ttl \
            bind-address ca-bundle-file cert-dir cert-manager client-ca-file crd dir \
            disable-admission-plugins dry-run enable-admission-plugins from-file image kubeconfig \
            leader-elect leader-elect-lease-duration leader-elect-renew-deadline \
            leader-elect-resource-name leader-elect-resource-namespace leader-elect-retry-period \
            lenient logging-format max-connections max-mutating-requests-inflight \
            max-requests-inflight max-watches min-request-timeout name namespace output overwrite \
            prune readiness-timeout register replicas request-timeout requestheader-allowed-names \
            requestheader-client-ca-file requestheader-extra-headers-prefix \
            requestheader-group-headers requestheader-uid-headers requestheader-username-headers \
            secure-port service-name service-namespace service-port shutdown-delay-duration \
            storage-class store store-secret tls-cert-file tls-min-version tls-private-key-file \
            to-file token-default-ttl token-max-ttl tokens v volume-size";
        let ours = Cli::command();
        let names = ours.get_subcommands().flat_map(clap::Command::get_arguments).filter_map(clap::Arg::get_long);
        let new: Vec<_> = names.filter(|name| !RELEASED.split(' ').any(|released| released == *name)).collect();
        assert!(new.contains(&"adopt"));
        let own = clap::Command::default().args(new.iter().map(|name| clap::Arg::new("own").long(name.to_string())));
        for command in ours.get_subcommands() {
            for flag in make_way(command.clone(), &own).get_arguments().filter_map(clap::Arg::get_long) {
                assert!(!new.contains(&flag), "--{flag} needs an id that `make_way` knows");
            }
        }
    }

    /// `UPDATE_DOCS=1 cargo test --lib cli` writes the page anew.
    #[test]
    fn the_manual_lists_every_flag_as_help_does() {
        const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/flags.md");
        let mut groups: Vec<(String, String, Vec<&str>)> = Vec::new();
        let mut cli = Server::builder().command();
        cli.build();
        for command in cli.get_subcommands().filter(|command| command.get_name() != "help") {
            for flag in command.get_arguments().filter(|flag| flag.get_id() != "help") {
                let help = flag.get_help().expect("every flag has help").to_string();
                let default = flag.get_default_values().first().filter(|_| flag.get_action().takes_values());
                let default = default.map(|value| format!(" [default: {}]", value.display())).unwrap_or_default();
                let heading = flag.get_help_heading().unwrap_or("Other").to_owned();
                let row = format!("`{flag}` | {}{default}", help.replace('|', "\\|").replace('*', "\\*"));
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
