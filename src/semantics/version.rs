//! The release of Kubernetes whose rules apply, and what differs between releases.

/// The minor version of a kube-apiserver binary: 36 for 1.36.
///
/// None of the rules below has a feature gate, so a kube-apiserver has them whatever version it emulates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct KubernetesVersion(pub u32);

impl KubernetesVersion {
    /// For writes that no cluster is behind. Older clusters get its rules too.
    pub(crate) const BASELINE: Self = Self(34);

    /// The version that refuses most, for a cluster that has yet to tell its own.
    pub(crate) const STRICTEST: Self = Self(36);

    /// Whether `int32`, `int64`, `float` and `double` are formats, and a string's format counts only on a string:
    /// <https://github.com/kubernetes/apiextensions-apiserver/blob/v0.36.0/pkg/apiserver/validation/formats.go>.
    pub(crate) fn has_numeric_formats(self) -> bool {
        self >= Self(36)
    }

    /// Whether kube-apiserver can load admission webhooks and policies from files:
    /// <https://github.com/kubernetes/apiserver/tree/v0.36.0/pkg/admission/plugin/manifest>.
    pub(crate) fn has_static_admission_manifests(self) -> bool {
        self >= Self(36)
    }

    /// <https://github.com/kubernetes/apiserver/blob/master/pkg/admission/plugin/namespace/lifecycle/admission.go>
    pub(crate) fn allows_updates_in_missing_namespaces(self) -> bool {
        self >= Self(37)
    }

    /// Whether an update whose changes cannot be told leaves managedFields as they were, rather than clear them:
    /// <https://github.com/kubernetes/kubernetes/pull/136949>.
    pub(crate) fn keeps_untracked_managers(self) -> bool {
        self >= Self(37)
    }
}

impl Default for KubernetesVersion {
    fn default() -> Self {
        Self::BASELINE
    }
}
