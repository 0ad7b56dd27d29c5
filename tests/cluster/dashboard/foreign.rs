//! A resource that kube-apiserver serves has no queries, so the page sorts and searches it.

use serde_json::json;

use super::{COUNT, FIRST_NAMES, PROBLEM, PROXY_FLAGS, STATE};
use crate::support::{Browser, ControlPlane, free_port};

#[test]
#[ignore = "needs a control plane and Chromium; use tests/run"]
fn a_resource_without_queries_is_listed_once_and_followed() {
    let plane = ControlPlane::shared();
    let namespace = plane.namespace();
    let leases = format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases");
    let hold = |name: &str, holder: &str| {
        let lease = json!({"metadata": {"name": name}, "spec": {"holderIdentity": holder}});
        plane.admin.post(&leases, &lease).ok();
    };
    hold("a", "z");
    hold("b", "x");
    let port = free_port();
    let _proxy = plane.kubectl("admin").proxy(port, PROXY_FLAGS);
    let browser = Browser::start();
    browser.open(&format!(
        "http://127.0.0.1:{port}/static/?resource=leases.coordination.k8s.io&namespace={namespace}"
    ));
    browser.expect(STATE, json!("Live"));
    browser.expect(FIRST_NAMES, json!(["a", "b"]));
    assert_eq!(
        browser.eval("document.querySelector('#query').hidden"),
        true
    );

    browser.click("thead th:nth-child(2) button");
    hold("c", "y");
    browser.expect(FIRST_NAMES, json!(["b", "c", "a"]));
    plane.admin.delete(&format!("{leases}/b")).ok();
    browser.enter("#search", "C");
    browser.expect(COUNT, json!("1 of 2 objects"));
    let lists = "performance.getEntriesByType('resource').filter(({name}) => name.includes('/leases?limit')).length";
    assert_eq!(browser.eval(lists), 1);

    browser.enter("#labels", "tier in (");
    browser.expect(
        &format!("{PROBLEM}.includes('400 Bad Request')"),
        json!(true),
    );
}
