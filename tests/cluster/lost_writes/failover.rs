//! PostgreSQL under Patroni, whose primary dies while its standby is behind.

use serde_json::{Value, json};

use super::{GUIDE, RESUME};
use crate::{
    shop::{NOTES, note},
    site::{Site, for_a_while},
    support::{Patroni, Process, eventually, free_port},
};

/// Two replicas, of which the Service leads to the first.
fn serve(patroni: &Patroni) -> (Site, Process) {
    let mut site = Site::with_crd();
    site.store = patroni.url();
    site.serve();
    let other = Process::spawn(&mut site.command(free_port()));
    eventually("the other replica serves", || {
        other.log().contains("serving")
    });
    (site, other)
}

#[test]
#[ignore = "needs a control plane and Patroni; use tests/run"]
fn asynchronous_replication_loses_a_write_and_every_replica_is_held() {
    let mut patroni = Patroni::start(false);
    let (mut site, other) = serve(&patroni);
    let _collector = site.collector();
    site.own("replicated");
    patroni.cut_off_standby();
    site.own("lost");
    patroni.fail_over();

    site.wait_until_held("has lost the writes after");
    eventually("the other replica is held", || {
        other.log().contains("has lost the writes after")
    });
    for_a_while(|| assert!(site.owners_of("lost").is_array()));
    site.start();
    site.wait_until_held("has lost the writes after");

    site.follow(GUIDE, RESUME).ok();
    eventually("the other replica serves", || {
        other.log().contains("the hold has ended")
    });
    assert_eq!(
        ["replicated", "lost"].map(|name| site.plane.admin.code(&format!("{NOTES}/{name}"))),
        [200, 404]
    );
    for_a_while(|| {
        assert!(site.owners_of("replicated").is_array() && site.owners_of("lost") == Value::Null)
    });
}

#[test]
#[ignore = "needs a control plane and Patroni; use tests/run"]
fn synchronous_replication_loses_nothing_and_needs_no_person() {
    let mut patroni = Patroni::start(true);
    let (mut site, other) = serve(&patroni);
    let _collector = site.collector();
    let acknowledged = site.own("acknowledged");
    patroni.cut_off_standby();
    assert!(
        site.plane
            .admin
            .post(
                &format!("{NOTES}?timeout=2s"),
                &note(json!({"name": "waiting"}))
            )
            .code
            >= 500
    );
    patroni.fail_over();

    let path = format!("{NOTES}/acknowledged");
    site.wait_for(&path, 200);
    assert_eq!(site.plane.admin.get(&path).ok(), acknowledged);
    site.own("afterwards");
    assert!(site.owners_of("acknowledged").is_array());
    assert!(!site.log().contains("resume") && !other.log().contains("resume"));
}
