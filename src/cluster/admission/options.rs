use clap::ValueEnum;

use crate::base::error::ServerError;

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Admission")]
pub(crate) struct AdmissionOptions {
    /// Admission plugins to run. All run by default, so this is only checked against --disable-admission-plugins
    #[arg(long, value_name = "PLUGINS", value_delimiter = ',')]
    enable_admission_plugins: Vec<Plugin>,

    /// Admission plugins not to run; the cluster's policy of that kind then does not apply to these resources
    #[arg(long, value_name = "PLUGINS", value_delimiter = ',')]
    disable_admission_plugins: Vec<Plugin>,
}

/// In the order in which they run.
#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
#[value(rename_all = "verbatim")]
pub(super) enum Plugin {
    NamespaceLifecycle,
    MutatingAdmissionPolicy,
    MutatingAdmissionWebhook,
    ValidatingAdmissionPolicy,
    ValidatingAdmissionWebhook,
    ResourceQuota,
}

impl AdmissionOptions {
    pub(crate) fn check(&self) -> Result<(), ServerError> {
        match self
            .enable_admission_plugins
            .iter()
            .find(|plugin| !self.runs(**plugin))
        {
            Some(both) => Err(ServerError::new(format!(
                "{both:?} is in both --enable-admission-plugins and --disable-admission-plugins; remove it from one"
            ))),
            None => Ok(()),
        }
    }

    /// The resources that hold the webhooks which the server calls.
    pub(crate) fn webhook_configurations(&self) -> Vec<&'static str> {
        let all = [
            (
                Plugin::MutatingAdmissionWebhook,
                "mutatingwebhookconfigurations",
            ),
            (
                Plugin::ValidatingAdmissionWebhook,
                "validatingwebhookconfigurations",
            ),
        ];
        all.into_iter()
            .filter(|(plugin, _)| self.runs(*plugin))
            .map(|(_, resource)| resource)
            .collect()
    }

    pub(super) fn runs(&self, plugin: Plugin) -> bool {
        !self.disable_admission_plugins.contains(&plugin)
    }

    /// How to do without a resource that `plugins` read, as the end of a sentence. `None` if none of them runs.
    pub(super) fn alternative(&self, plugins: &[Plugin]) -> Option<String> {
        let running = plugins.iter().filter(|plugin| self.runs(**plugin));
        let names: Vec<_> = running.map(|plugin| format!("{plugin:?}")).collect();
        (!names.is_empty())
            .then(|| format!("or pass --disable-admission-plugins={}", names.join(",")))
    }
}
