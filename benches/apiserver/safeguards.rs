//! What encryption at rest and an audit log cost, with SQLite.

use serde_json::json;

use crate::{
    cost::compare,
    load::Work,
    order, size,
    support::{binary, encryption_config, scratch},
    table,
    target::{Target, cached, plane},
};

pub(crate) fn run() {
    let (plane, crd, folder) = (plane(), order::crd_flag(&order::crd()), scratch());
    let start = |flags: &[&str]| {
        let store = format!("--store=sqlite:{}", scratch().join("orders.db").display());
        let server = plane.serve(binary(), &[&[&*store, &crd], flags].concat());
        Target::new(&plane, Some(server), None).holding(size::count(10_000))
    };
    let flag =
        |name: &str, text: String| format!("--{name}={}", folder.write(name, text).display());
    let (get, list) = (
        Work::Get(cached("small", "/order-0", "")),
        Work::Get(cached("big", "", "")),
    );

    let keys = flag("encryption-provider-config", encryption_config(&["key"]));
    let no_cache = "--storage-cache-size=0";
    let targets = [start(&[]), start(&[&keys])];
    let mut rows = vec![compare("encryption: patch", &targets, &Work::Patch, 16)];
    let targets = [start(&[no_cache]), start(&[no_cache, &keys])];
    rows.push(compare(
        "encryption: get, from the database",
        &targets,
        &get,
        16,
    ));
    rows.push(compare(
        "encryption: list of 10,000, from the database",
        &targets,
        &list,
        2,
    ));

    for level in ["Metadata", "RequestResponse"] {
        let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": [{"level": level}]});
        let policy = flag("audit-policy-file", policy.to_string());
        let log = flag("audit-log-path", String::new());
        let targets = [
            start(&[]),
            start(&[&policy, &log, "--audit-log-maxbackup=1"]),
        ];
        for (name, work) in [("get", &get), ("patch", &Work::Patch)] {
            rows.push(compare(
                &format!("audit at {level}: {name}"),
                &targets,
                work,
                16,
            ));
        }
    }
    table::print_pairs(&["CPU", "without", "with", "ratio"], &rows, table::time);
}
