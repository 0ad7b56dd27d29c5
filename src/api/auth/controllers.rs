//! Kubernetes' own controllers that work on every resource.
//!
//! Their rights are in <https://github.com/kubernetes/kubernetes/tree/master/plugin/pkg/auth/authorizer/rbac/bootstrappolicy>.

use super::User;

pub(crate) const GARBAGE_COLLECTOR: &str =
    "system:serviceaccount:kube-system:generic-garbage-collector";
pub(crate) const NAMESPACE_CONTROLLER: &str =
    "system:serviceaccount:kube-system:namespace-controller";
const QUOTA_CONTROLLER: &str = "system:serviceaccount:kube-system:resourcequota-controller";
/// It runs the informers of the others.
pub(crate) const CONTROLLER_MANAGER: &str = "system:kube-controller-manager";

/// The verbs that a new cluster gives `user` on every resource.
pub(crate) fn stock_verbs(user: &User) -> &'static [&'static str] {
    match user.name.as_str() {
        GARBAGE_COLLECTOR => &["get", "list", "watch", "patch", "update", "delete"],
        NAMESPACE_CONTROLLER => &["get", "list", "watch", "delete", "deletecollection"],
        QUOTA_CONTROLLER | CONTROLLER_MANAGER => &["list", "watch"],
        _ => &[],
    }
}
