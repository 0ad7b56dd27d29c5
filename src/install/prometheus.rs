//! What Prometheus needs to scrape `/metrics`: an identity that may, the server's CA, and the targets. Also the
//! alert rules and the dashboard, which are the chart's files.

use serde_json::{Value, json};

use super::api_service::Service;
use crate::{
    base::{error::ServerError, object_size},
    semantics::codec::yaml,
};

const RBAC: &str = "rbac.authorization.k8s.io";
const ALERTS: &str = include_str!("../../apiservice/monitoring/alerts.yaml");
const DASHBOARD: &str = include_str!("../../apiservice/monitoring/dashboard.json");

#[derive(clap::ValueEnum, Clone, Copy, Debug)]
pub(crate) enum Scrape {
    /// For the Prometheus Operator
    ServiceMonitor,
    /// A ConfigMap with a file for Prometheus' scrape_config_files
    ScrapeConfig,
}

/// `ca_bundle` is the server's CA, unless that is in the Secret of its certificate.
pub(super) fn objects(
    service: &Service,
    scrape: Scrape,
    has_alerts: bool,
    ca_bundle: Option<&str>,
) -> Result<Vec<Value>, ServerError> {
    let name = format!("{}-metrics", service.name);
    let global = format!("{}:{name}", service.namespace);
    let api_version = format!("{RBAC}/v1");
    let rules = json!({"rules": [{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}]});
    let binding = json!({
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": global},
        "subjects": [{"kind": "ServiceAccount", "namespace": service.namespace, "name": name}],
    });
    // https://kubernetes.io/docs/concepts/configuration/secret/#serviceaccount-token-secrets
    let mut token = service.object(
        "v1",
        "Secret",
        &name,
        json!({"type": "kubernetes.io/service-account-token"}),
    );
    token["metadata"]["annotations"] = json!({"kubernetes.io/service-account.name": name});
    let mut objects = vec![
        service.object("v1", "ServiceAccount", &name, json!({})),
        token,
        service.cluster_object(&api_version, "ClusterRole", &global, rules),
        service.cluster_object(&api_version, "ClusterRoleBinding", &global, binding),
    ];

    let mut files = serde_json::Map::new();
    if let Some(ca_bundle) = ca_bundle {
        files.insert("ca.crt".into(), ca_bundle.into());
    }
    match scrape {
        Scrape::ScrapeConfig => {
            _ = files.insert(
                "scrape.yaml".into(),
                yaml::to_string(&scrape_config(service)).into(),
            )
        }
        Scrape::ServiceMonitor => {
            objects.push(service_monitor(service, &name, ca_bundle.is_some()))
        }
    }
    if has_alerts {
        match scrape {
            Scrape::ScrapeConfig => _ = files.insert("alerts.yaml".into(), ALERTS.into()),
            Scrape::ServiceMonitor => {
                let rules = yaml::parse(ALERTS.as_bytes(), object_size::DEFAULT)
                    .map_err(ServerError::new)?
                    .value;
                objects.push(service.object(
                    "monitoring.coreos.com/v1",
                    "PrometheusRule",
                    &service.name,
                    json!({"spec": rules}),
                ));
            }
        }
        let mut dashboard = service.object(
            "v1",
            "ConfigMap",
            &format!("{}-dashboard", service.name),
            json!({"data": {"kube-delegate.json": DASHBOARD}}),
        );
        // The label by which the sidecar of Grafana's chart finds dashboards.
        dashboard["metadata"]["labels"]["grafana_dashboard"] = "1".into();
        objects.push(dashboard);
    }
    if !files.is_empty() {
        objects.push(service.object("v1", "ConfigMap", &name, json!({"data": files})));
    }
    Ok(objects)
}

fn service_monitor(service: &Service, name: &str, has_config_map: bool) -> Value {
    let ca = match has_config_map {
        true => json!({"configMap": {"name": name, "key": "ca.crt"}}),
        false => json!({"secret": {"name": service.secret_name(), "key": "ca.crt"}}),
    };
    let endpoint = json!({
        "port": "https",
        "scheme": "https",
        "authorization": {"credentials": {"name": name, "key": "token"}},
        "tlsConfig": {"ca": ca, "serverName": service.host()},
    });
    let spec = json!({"selector": {"matchLabels": service.labels()}, "endpoints": [endpoint]});
    service.object(
        "monitoring.coreos.com/v1",
        "ServiceMonitor",
        &service.name,
        json!({"spec": spec}),
    )
}

/// Each pod is a target of its own, since through the Service each scrape could reach another.
fn scrape_config(service: &Service) -> Value {
    let folder = format!("/etc/prometheus/{}", service.name);
    let pods = json!({
        "role": "pod",
        "namespaces": {"names": [service.namespace]},
        "selectors": [{"role": "pod", "label": format!("app.kubernetes.io/name={}", service.name)}],
    });
    json!({"scrape_configs": [{
        "job_name": format!("{}/{}", service.namespace, service.name),
        "scheme": "https",
        "authorization": {"credentials_file": format!("{folder}/token")},
        "tls_config": {"ca_file": format!("{folder}/ca.crt"), "server_name": service.host()},
        "kubernetes_sd_configs": [pods],
    }]})
}
