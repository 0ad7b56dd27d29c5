//! A database that outlives its cluster's etcd.

use serde_json::{Value, json};

use super::{GUIDE, RESUME};
use crate::{
    shop::{self, GROUP, MAPS, NOTES, note},
    site::{Site, for_a_while},
    support::{API_SERVICES, eventually},
};

const KEEP_DATABASE: &str = "Keep the database when the cluster is restored";

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn etcd_from_after_the_adoption_needs_no_person() {
    let mut site = Site::adopted();
    let snapshot = site.plane.snapshot_etcd();
    site.wait_for(NOTES, 200);
    site.wait_until_marked(&site.own("later"));
    site.plane.restore_etcd(&snapshot);
    site.serve();
    assert_eq!(site.plane.admin.code(&format!("{NOTES}/later")), 200);
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn etcd_from_before_the_adoption_goes_on_serving_until_the_database_is_chosen() {
    let mut site = Site::adopting("1s");
    site.own("kept");
    site.own("deleted-since");
    let snapshot = site.plane.snapshot_etcd();
    site.start();
    site.wait_until_adopted();
    let admin = site.plane.admin.clone();
    admin.delete(&format!("{NOTES}/deleted-since")).ok();
    site.own("made-since");
    site.kill();
    site.plane.restore_etcd(&snapshot);
    let _collector = site.collector();

    site.start();
    site.wait_for_log("both etcd and the database hold objects");
    assert!(site.run(&["resume"]).err().contains("--keep-database"));
    assert_eq!(admin.code(&format!("{NOTES}/deleted-since")), 200);

    site.follow(GUIDE, KEEP_DATABASE).ok();
    site.wait_until_adopted();
    assert_eq!(
        Vec::from_iter(shop::notes(&site.plane, &[]).into_keys()),
        ["kept", "made-since"]
    );
    assert_eq!(site.plane.objects_in_etcd(GROUP), 0);
    for_a_while(|| {
        assert!(site.owners_of("kept").is_array() && site.owners_of("deleted-since").is_null())
    });
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn objects_whose_owners_were_in_another_cluster_are_kept() {
    let mut old = Site::with_crd();
    old.serve();
    let owner = old
        .plane
        .admin
        .post(MAPS, &json!({"metadata": {"name": "owner"}}))
        .ok();
    old.plane
        .admin
        .post(NOTES, &note(shop::owned_by("owned", &owner)))
        .ok();
    let store = old.store.clone();
    drop(old);

    let mut site = Site::with_crd();
    site.store = store;
    site.start();
    site.wait_for(NOTES, 503);
    site.wait_until_held("last served another cluster");
    let report = site.follow(GUIDE, RESUME).ok();
    assert!(
        report.contains("Note default/owned, owned by ConfigMap owner"),
        "{report}"
    );
    let _collector = site.collector();
    let owned = || site.plane.admin.get(&format!("{NOTES}/owned")).ok();
    eventually("it has no owner", || {
        owned()["metadata"]["ownerReferences"] == Value::Null
    });
}

/// A Note has been adopted, and its owner was a ConfigMap of a cluster that is gone. Gives a new cluster with no CRD.
fn rebuilt_after_adopting() -> Site {
    let old = Site::adopted();
    let owner = old
        .plane
        .admin
        .post(MAPS, &json!({"metadata": {"name": "owner"}}))
        .ok();
    old.plane
        .admin
        .post(NOTES, &note(shop::owned_by("owned", &owner)))
        .ok();
    let (flags, store) = (old.flags.clone(), old.store.clone());
    drop(old);
    let mut site = Site::new(flags);
    site.store = store;
    site
}

#[track_caller]
fn assert_kept_once_adopted(site: &Site) {
    site.wait_until_adopted();
    let _collector = site.collector();
    for_a_while(|| {
        assert!(
            site.plane.admin.get(&format!("{NOTES}/owned")).ok()["metadata"]["ownerReferences"]
                .is_null()
        )
    });
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn adopted_objects_are_kept_in_a_rebuilt_cluster_that_has_the_crd() {
    let mut site = rebuilt_after_adopting();
    shop::apply_crd(&site.plane, &shop::crd());
    eventually("the CRD is served", || site.plane.admin.code(NOTES) == 200);
    site.start();
    site.wait_for_log("last served another cluster");
    site.follow(GUIDE, RESUME).ok();
    assert_kept_once_adopted(&site);
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn adopted_objects_are_kept_in_a_rebuilt_cluster_that_gets_the_crd_later() {
    let mut site = rebuilt_after_adopting();
    site.start();
    site.wait_for_log("last served another cluster");
    let service = json!({"namespace": "default", "name": "missing"});
    let spec = json!({"group": "down.example.com", "version": "v1", "service": service, "groupPriorityMinimum": 1, "versionPriority": 1});
    site.plane
        .admin
        .post(
            API_SERVICES,
            &json!({"metadata": {"name": "v1.down.example.com"}, "spec": spec}),
        )
        .ok();
    assert!(
        site.run(&["resume"])
            .err()
            .contains("--skip-group down.example.com")
    );
    site.run(&["resume", "--skip-group=down.example.com"]).ok();
    site.plane
        .admin
        .delete(&format!("{API_SERVICES}/v1.down.example.com"))
        .ok();

    shop::apply_crd(&site.plane, &shop::crd());
    assert_kept_once_adopted(&site);
}
