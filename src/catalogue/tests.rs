use serde_json::json;

use super::*;
use crate::{Attributes, Definition, Encoded, Storage};

fn entry(kind: &str) -> Arc<Entry> {
    let plural = format!("{}s", kind.to_lowercase());
    let crd = json!({"metadata": {"name": format!("{plural}.shop.example.com")}, "spec": {
        "group": "shop.example.com", "scope": "Cluster", "names": {"kind": kind, "plural": plural},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}}],
    }});
    let definition = Definition::from_crd(&serde_json::from_value(crd).unwrap()).unwrap();
    let delegate = Storage::memory().delegate_with_definition::<Encoded>(definition);
    let entry = crate::delegate::RetentionOptions::default()
        .entry_of(delegate.into_registration().unwrap());
    Arc::new(entry.unwrap())
}

fn find(catalogue: &Catalogue, plural: &str) -> Option<Arc<ServedResource>> {
    let request = Attributes {
        version: "v1".into(),
        ..Attributes::new("list", "shop.example.com", plural)
    };
    catalogue.current().resources.find(&request).cloned()
}

fn is_described(catalogue: &Catalogue, plural: &str) -> [bool; 2] {
    let snapshot = catalogue.current();
    let documents = [
        snapshot.discovery.get("/apis/shop.example.com/v1", None),
        snapshot.open_api.get("/openapi/v2"),
    ];
    documents.map(|document| {
        str::from_utf8(&document.unwrap().body)
            .unwrap()
            .contains(plural)
    })
}

#[test]
fn a_replacement_changes_routes_and_documents_together_and_ends_only_what_it_replaced() {
    let shutdown = CancellationToken::new();
    let catalogue = Catalogue::new(shutdown.clone()).unwrap();
    let widgets = entry("Widget");
    catalogue
        .replace(vec![widgets.clone(), entry("Gadget")])
        .unwrap();
    let kept = find(&catalogue, "widgets").unwrap();
    let removed = find(&catalogue, "gadgets").unwrap();

    catalogue.replace(vec![widgets, entry("Sprocket")]).unwrap();
    assert!(find(&catalogue, "gadgets").is_none());
    assert_eq!(is_described(&catalogue, "gadgets"), [false, false]);
    assert!(find(&catalogue, "sprockets").is_some());
    assert_eq!(is_described(&catalogue, "sprockets"), [true, true]);
    assert!(removed.retired.is_cancelled());
    assert!(!kept.retired.is_cancelled());

    shutdown.cancel();
    assert!(kept.retired.is_cancelled());
}

#[test]
fn a_clash_changes_nothing() {
    let catalogue = Catalogue::new(CancellationToken::new()).unwrap();
    catalogue.replace(vec![entry("Widget")]).unwrap();
    let error = catalogue
        .replace(vec![entry("Gadget"), entry("Gadget")])
        .unwrap_err();
    assert!(error.to_string().contains("registered twice"), "{error}");
    assert!(!find(&catalogue, "widgets").unwrap().retired.is_cancelled());
}
