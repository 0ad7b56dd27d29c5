//! A [`ServerConfig`] that a program makes in code, or from flags in its own parser.

use std::{net::SocketAddr, path::PathBuf};

use clap::{ArgMatches, Args, Command, FromArgMatches};

use super::{CommonOptions, Mode, ServeOptions, ServerConfig};
use crate::base::error::ServerError;

impl ServerConfig {
    /// What `serve` has with no flags. The methods below change the usual settings, and
    /// [`from_flags`](Self::from_flags) reaches all the others.
    ///
    /// ```
    /// let config = kube_delegate::ServerConfig::new()?
    ///     .with_address(([0, 0, 0, 0], 8443))
    ///     .with_certificate_files("/tls/tls.crt", "/tls/tls.key")
    ///     .with_store("sqlite:/data/notes.db");
    /// # Ok::<(), kube_delegate::ServerError>(())
    /// ```
    pub fn new() -> Result<Self, ServerError> {
        Self::from_flags(std::iter::empty::<String>())
    }

    /// Sets where to listen, as `--bind-address` and `--secure-port` do. Port 0 picks a free one.
    #[must_use]
    pub fn with_address(self, address: impl Into<SocketAddr>) -> Self {
        let address = address.into();
        self.serving(|options| {
            options.bind_address = address.ip();
            options.secure_port = address.port();
        })
    }

    /// Sets the serving certificate and its key, as `--tls-cert-file` and `--tls-private-key-file` do.
    /// It takes the place of `--register`.
    #[must_use]
    pub fn with_certificate_files(
        self,
        certificate: impl Into<PathBuf>,
        key: impl Into<PathBuf>,
    ) -> Self {
        self.serving(|options| {
            options.tls_cert_file = Some(certificate.into());
            options.tls_private_key_file = Some(key.into());
            options.registration.register = false;
        })
    }

    /// Sets the cluster to serve behind, as `--kubeconfig` does.
    #[must_use]
    pub fn with_kubeconfig(self, file: impl Into<PathBuf>) -> Self {
        self.serving(|options| options.kubeconfig = Some(file.into()))
    }

    /// Sets what [`ServerBuilder::storage`](crate::ServerBuilder::storage) opens, as `--store` does.
    #[must_use]
    pub fn with_store(mut self, url: impl Into<String>) -> Self {
        self.common.store = Some(url.into());
        self
    }

    fn serving(mut self, change: impl FnOnce(&mut ServeOptions)) -> Self {
        // Only `dev` and the test server are standalone, and they hand their configuration to nobody.
        if let Mode::Delegated(options) = &mut self.mode {
            change(options);
        }
        self
    }
}

/// The flags of [`ServerConfig::from_flags`], for `#[command(flatten)]`. To keep `dev` and `manifests` as
/// well, flatten [`ServerCommand`](crate::ServerCommand) instead.
///
/// ```
/// use kube_delegate::{ServerConfig, clap::{self, Parser}};
///
/// #[derive(Parser)]
/// struct Flags {
///     #[arg(long)]
///     workers: u8,
///     #[command(flatten)]
///     server: ServerConfig,
/// }
///
/// let flags = Flags::parse_from(["operator", "--workers=2", "--secure-port=8443"]);
/// ```
impl Args for ServerConfig {
    fn augment_args(command: Command) -> Command {
        keeping_help(command, |command| {
            CommonOptions::augment_args(ServeOptions::augment_args(command))
        })
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for ServerConfig {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let options = ServeOptions::from_arg_matches(matches)?;
        Ok(Self {
            mode: Mode::Delegated(Box::new(options)),
            common: CommonOptions::from_arg_matches(matches)?,
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

/// Keeps our doc comments and headings from becoming those of the program's own command.
fn keeping_help(command: Command, add: impl FnOnce(Command) -> Command) -> Command {
    let about = command.get_about().cloned();
    let long_about = command.get_long_about().cloned();
    let heading = command.get_next_help_heading().map(String::from);
    let mut command = add(command)
        .about(None)
        .long_about(None)
        .next_help_heading(None);
    if let Some(about) = about {
        command = command.about(about);
    }
    if let Some(long_about) = long_about {
        command = command.long_about(long_about);
    }
    if let Some(heading) = heading {
        command = command.next_help_heading(heading);
    }
    command
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use super::*;

    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        server: ServerConfig,
        #[arg(long)]
        workers: u8,
    }

    #[test]
    fn flattened_flags_are_read_and_leave_the_programs_help_alone() {
        let flags = Flags::parse_from(["x", "--workers=2", "--secure-port=1", "--store=memory"]);
        assert_eq!(flags.workers, 2);
        assert_eq!(flags.server.common.store.as_deref(), Some("memory"));
        assert!(matches!(flags.server.mode, Mode::Delegated(options) if options.secure_port == 1));

        let command = Flags::command();
        assert_eq!(command.get_about(), None);
        assert_eq!(
            command
                .get_arguments()
                .find(|flag| flag.get_id() == "workers")
                .unwrap()
                .get_help_heading(),
            None
        );
    }
}
