use std::path::PathBuf;

use crate::{Definition, Encoded, ServerBuilder, ServerError, base::flags::ArgExt};

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Resources")]
pub(super) struct ResourceOptions {
    /// Serve the CRDs in this file or folder, from --store; may be repeated
    #[arg(long, value_name = "PATH")]
    pub crd: Vec<PathBuf>,

    /// Serve tokens.delegate.example.com, and accept those Tokens as credentials (on under dev, unless another resource is called tokens)
    #[cfg(feature = "tokens")]
    #[arg(long, switch = false)]
    pub tokens: bool,

    #[cfg(feature = "tokens")]
    #[command(flatten)]
    pub token: crate::tokens::TokenOptions,
}

impl ResourceOptions {
    /// `dev` serves Tokens unasked, unless kubectl could take them for a resource of the program's.
    pub(super) fn add_to_dev(&self, server: ServerBuilder) -> Result<ServerBuilder, ServerError> {
        let server = self.add_to(server)?;
        #[cfg(feature = "tokens")]
        if !server
            .resources
            .iter()
            .flatten()
            .any(|it| is_called_token(&it.endpoint.definition))
        {
            return crate::tokens::add_to(server, &self.token);
        }
        Ok(server)
    }

    pub(super) fn add_to(&self, server: ServerBuilder) -> Result<ServerBuilder, ServerError> {
        let server = add_crds(server, &self.crd)?;
        #[cfg(feature = "tokens")]
        if self.tokens {
            return crate::tokens::add_to(server, &self.token);
        }
        Ok(server)
    }
}

fn is_called_token(definition: &Definition) -> bool {
    let names = [&definition.plural, &definition.singular, &definition.kind];
    let mut names = names.into_iter().chain(&definition.short_names);
    names.any(|name| matches!(&*name.to_ascii_lowercase(), "token" | "tokens"))
}

pub(super) fn add_crds(
    mut server: ServerBuilder,
    paths: &[PathBuf],
) -> Result<ServerBuilder, ServerError> {
    for path in paths {
        for definition in Definition::load(path)? {
            let delegate = server
                .storage()
                .delegate_with_definition::<Encoded>(definition);
            server = server.resource(delegate);
        }
    }
    Ok(server)
}
