//! `docs/guides/queries.md`, with kubectl, through kube-apiserver.

use serde_json::json;

use crate::support::{ControlPlane, binary};

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn every_recipe_gives_what_it_says() {
    let plane = ControlPlane::start();
    let crd = concat!(
        "--crd=",
        env!("CARGO_MANIFEST_DIR"),
        "/examples/widgets.yaml"
    );
    let server = plane.serve(binary(), &["--store=memory", crd]);
    let _registered = plane.register(&server);
    for (namespace, name, size, count, shipped) in [
        ("annex", "bolt", "small", 1, None),
        ("default", "gear", "small", 30, Some(30)),
        ("shop", "axle", "large", 7, Some(2)),
        ("shop", "eye-bolt", "small", 4, None),
    ] {
        plane.admin.post(
            "/api/v1/namespaces",
            &json!({"metadata": {"name": namespace}}),
        );
        let widgets = format!("/apis/demo.example.com/v1/namespaces/{namespace}/widgets");
        let metadata =
            json!({"name": name, "finalizers": (name == "gear").then_some(["example.com/keep"])});
        let spec = json!({"size": size, "count": count});
        let widget = json!({"apiVersion": "demo.example.com/v1", "kind": "Widget", "metadata": metadata, "spec": spec});
        plane.admin.post(&widgets, &widget).ok();
        plane
            .admin
            .patch(
                &format!("{widgets}/{name}/status"),
                &json!({"status": {"shipped": shipped}}),
            )
            .ok();
    }

    let pages = [
        include_str!("../../README.md"),
        include_str!("../../docs/guides/queries.md"),
    ];
    let commands = pages
        .iter()
        .flat_map(|page| page.lines())
        .filter(|line| line.starts_with("kubectl ") && line.contains("--field-selector '"));
    let printed = Vec::from_iter(commands.map(|command| {
        let words = command
            .split('\'')
            .enumerate()
            .flat_map(|(n, part)| match n % 2 {
                0 => Vec::from_iter(part.split_whitespace()),
                _ => vec![part],
            });
        let output = plane
            .kubectl("admin")
            .run(&Vec::from_iter(words.skip(1)))
            .ok();
        Vec::from_iter(output.split_whitespace()).join(" ")
    }));
    // What each prints, in this order. It names no other Widget.
    let expected: [&[&str]; 15] = [
        &["gear", "eye-bolt", "annex bolt"],
        &["shop large 1", "shop small 1"],
        &["axle"],
        &["annex bolt", "eye-bolt"],
        &["annex bolt", "eye-bolt"],
        &["annex bolt", "axle", "eye-bolt"],
        &["gear"],
        &["axle"],
        &["gear", "axle"],
        &["eye-bolt", "annex bolt"],
        // The others may be of the same second.
        &["AGE shop axle"],
        &[
            "STATUS.SHIPPED",
            "gear 30",
            "axle 2",
            "annex bolt",
            "eye-bolt",
        ],
        &["COUNT 3"],
        &[
            "annex small 1",
            "default small 1",
            "shop large 1",
            "shop small 1",
        ],
        &["\"bolt\" deleted"],
    ];
    assert_eq!(printed.len(), expected.len());
    for (output, parts) in printed.iter().zip(expected) {
        let rest = parts
            .iter()
            .try_fold(&**output, |rest, part| Some(rest.split_once(part)?.1));
        assert!(rest.is_some(), "{parts:?} in {output}");
        for name in ["gear", "axle", "eye-bolt"]
            .iter()
            .filter(|_| parts[0] != "AGE shop axle")
        {
            assert_eq!(
                output.contains(name),
                parts.concat().contains(name),
                "{parts:?} in {output}"
            );
        }
    }
}
