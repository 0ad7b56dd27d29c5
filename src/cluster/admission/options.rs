use clap::ValueEnum;

use crate::base::error::ServerError;

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Admission")]
pub(crate) struct AdmissionOptions {
    /// Admission plugins to insist on. All are on by default, but unless MutatingAdmissionPolicy and ResourceQuota
    /// are named here, they are skipped while the server lacks their rights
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

/// What the server cannot do without, and what an operator can do other than grant the right to it.
#[derive(Clone)]
pub(super) struct Need {
    /// Whether writes are refused while the right is missing.
    pub is_strict: bool,
    /// Ends a sentence that advises granting the right.
    pub alternative: String,
}

impl AdmissionOptions {
    pub(crate) fn check(&self) -> Result<(), ServerError> {
        match self.enable_admission_plugins.iter().find(|plugin| !self.runs(**plugin)) {
            Some(both) => Err(ServerError::new(format!(
                "{both:?} is in both --enable-admission-plugins and --disable-admission-plugins; remove it from one"
            ))),
            None => Ok(()),
        }
    }

    pub(super) fn runs(&self, plugin: Plugin) -> bool {
        !self.disable_admission_plugins.contains(&plugin)
    }

    /// What those of `plugins` that run have at stake in a right. `None` if none of them runs.
    pub(super) fn need(&self, plugins: &[Plugin]) -> Option<Need> {
        let running = plugins.iter().filter(|plugin| self.runs(**plugin));
        let (strict, lenient): (Vec<Plugin>, Vec<Plugin>) = running.partition(|plugin| self.is_strict(**plugin));
        if !strict.is_empty() {
            let alternative = format!("or pass --disable-admission-plugins={}", names(&strict));
            return Some(Need { is_strict: true, alternative });
        }
        let alternative = format!("since until then {} is not enforced", names(&lenient));
        (!lenient.is_empty()).then_some(Need { is_strict: false, alternative })
    }

    /// An installation may be older than the rights that two of the plugins need, and must go on working.
    fn is_strict(&self, plugin: Plugin) -> bool {
        !matches!(plugin, Plugin::MutatingAdmissionPolicy | Plugin::ResourceQuota)
            || self.enable_admission_plugins.contains(&plugin)
    }
}

fn names(plugins: &[Plugin]) -> String {
    plugins.iter().map(|plugin| format!("{plugin:?}")).collect::<Vec<_>>().join(",")
}
