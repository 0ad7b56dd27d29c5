//! The path of a route that is in an API group, and belongs to no object.

/// Stands for any namespace, in a route's path.
pub(crate) const ANY_NAMESPACE: &str = "{namespace}";

/// `/apis/GROUP/VERSION/NAME`, or `/apis/GROUP/VERSION/namespaces/{namespace}/NAME`.
pub(crate) struct GroupPath<'a> {
    pub group: &'a str,
    pub version: &'a str,
    pub is_namespaced: bool,
    pub name: &'a str,
}

impl<'a> GroupPath<'a> {
    pub(crate) fn parse(path: &'a str) -> Option<Self> {
        let segments: Vec<_> = path.split('/').collect();
        let (group, version, is_namespaced, name) = match segments[..] {
            ["", "apis", group, version, name] => (group, version, false, name),
            [
                "",
                "apis",
                group,
                version,
                "namespaces",
                ANY_NAMESPACE,
                name,
            ] => (group, version, true, name),
            _ => return None,
        };
        Some(Self {
            group,
            version,
            is_namespaced,
            name,
        })
    }

    pub(crate) fn api_version(&self) -> String {
        format!("{}/{}", self.group, self.version)
    }
}
