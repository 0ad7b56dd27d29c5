use clap::ValueEnum;

use crate::base::error::ServerError;

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Admission")]
pub(crate) struct AdmissionOptions {
    /// Admission plugins to run. All are on by default, except MutatingAdmissionPolicy, which is not implemented
    #[arg(long, value_name = "PLUGINS", value_delimiter = ',')]
    enable_admission_plugins: Vec<Plugin>,

    /// Admission plugins not to run; the cluster's policy of that kind then does not apply to these resources
    #[arg(long, value_name = "PLUGINS", value_delimiter = ',')]
    disable_admission_plugins: Vec<Plugin>,
}

/// Those that Go's library for aggregated servers has.
#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
#[value(rename_all = "verbatim")]
pub(super) enum Plugin {
    NamespaceLifecycle,
    MutatingAdmissionPolicy,
    MutatingAdmissionWebhook,
    ValidatingAdmissionPolicy,
    ValidatingAdmissionWebhook,
}

impl AdmissionOptions {
    /// The plugins to run.
    pub(super) fn plugins(&self) -> Result<Vec<Plugin>, ServerError> {
        let (enabled, disabled) = (&self.enable_admission_plugins, &self.disable_admission_plugins);
        if let Some(both) = enabled.iter().find(|plugin| disabled.contains(plugin)) {
            return Err(ServerError::new(format!(
                "{both:?} is in both --enable-admission-plugins and --disable-admission-plugins; remove it from one"
            )));
        }
        if enabled.contains(&Plugin::MutatingAdmissionPolicy) {
            return Err(ServerError::new(
                "MutatingAdmissionPolicy is not implemented; remove it from --enable-admission-plugins",
            ));
        }
        let all = Plugin::value_variants().iter().copied();
        Ok(all.filter(|plugin| *plugin != Plugin::MutatingAdmissionPolicy && !disabled.contains(plugin)).collect())
    }
}

/// What to do, other than granting a right, about the plugins that need it.
pub(super) fn or_disable(plugins: &[Plugin]) -> String {
    let names: Vec<_> = plugins.iter().map(|plugin| format!("{plugin:?}")).collect();
    format!("or pass --disable-admission-plugins={}", names.join(","))
}
