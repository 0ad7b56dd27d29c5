//! What it costs to keep revisions and deleted objects, with SQLite.

use std::time::Duration;

use serde_json::json;

use crate::{
    cost::compare,
    cpu,
    load::{Until, Work},
    order,
    rounds::Row,
    size,
    support::{binary, scratch},
    table,
    target::{Target, cached, plane},
};

const KEEP: [&str; 2] = ["--keep-revisions=*=7d", "--keep-deleted=*=7d"];
/// Indexing and checkpoints come about once a second. A shorter round would take them in or not by chance.
const WRITING_ROUND: Duration = Duration::from_secs(2);

pub(crate) fn run() {
    let (plane, crd) = (plane(), order::crd_flag(&order::crd()));
    let start = |flags: &[&str]| {
        let file = scratch().join("orders.db");
        let store = format!("--store=sqlite:{}", file.display());
        let server = plane.serve(binary(), &[&[&*store, &crd], flags].concat());
        (Target::new(&plane, Some(server), None), file)
    };
    let targets = [&[][..], &KEEP].map(|flags| start(flags).0.holding(size::count(10_000)));
    let writes = |name: &str, work: Work| {
        Row::measure(name, &targets, |target| {
            let until = || Until::Elapsed(size::time(WRITING_ROUND));
            cpu::per_operation(|| target.spent_on(&work, 16, until()))
        })
    };
    let mut rows = vec![
        writes("patch", Work::Patch),
        writes("server-side apply", Work::Apply),
        writes("create", Work::Create("made", "common")),
        writes("create and delete", Work::Churn("made")),
    ];
    drop(targets);
    rows.push(list_beside_deleted(
        [&[][..], &KEEP].map(|flags| start(flags).0.holding(size::count(10_000))),
    ));
    table::print_pairs(
        &["CPU", "nothing kept", "both kept", "ratio"],
        &rows,
        table::time,
    );

    let (target, file) = start(&KEEP);
    disk_for_revisions(target, &file);
}

fn list_beside_deleted(targets: [Target; 2]) -> Row {
    let deleted = size::count(1_000_000);
    Work::Churn("big").run(&targets[1].client, 64, Until::Count(deleted));
    let name = format!("list of 10,000, beside {} deleted", table::count(deleted));
    compare(&name, &targets, &Work::Get(cached("big", "", "")), 8)
}

/// The pages that are in use once the log behind watches is compacted, which an erasure has done at once.
fn disk_for_revisions(target: Target, file: &std::path::Path) {
    let (objects, client, mut random) = (
        size::count(100),
        &target.client,
        fastrand::Rng::with_seed(27),
    );
    let admin = &target.server.as_ref().unwrap().admin;
    let used = || {
        admin
            .delete(&format!("{}/order-0/history", order::path("small")))
            .ok();
        let file = rusqlite::Connection::open(file).unwrap();
        let pages = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
        file.query_row(pages, [], |row| row.get::<_, i64>(0))
            .unwrap() as f64
    };
    let (before, mut json_bytes) = (used(), 0);
    let mut hash = || String::from_iter((0..40).map(|_| random.digit(16)));
    for n in 0..objects {
        // As a pipeline's run has them: steps that are alike, and each with a digest of its own.
        let step = |n, digest| {
            format!(
                "step {n} of the build runs registry.example.com/ci/builder@sha256:{digest} in /workspace/source"
            )
        };
        let steps = serde_json::Map::from_iter(
            (0..120).map(|n| (format!("step-{n}"), step(n, hash()).into())),
        );
        let name = format!("run-{n}");
        let mut run = client.post(
            &order::path("made"),
            &order::sample(json!({"name": name, "annotations": steps}), n),
        );
        for revision in 1..30 {
            let done =
                json!({format!("step-{revision}"): format!("finished with {}", hash().repeat(3))});
            run = client.patch(
                &format!("{}/{name}", order::path("made")),
                &json!({"metadata": {"annotations": done}}),
            );
        }
        json_bytes += run.body.len();
        assert_eq!(run.code, 200);
    }
    let [one_copy, stored] =
        [json_bytes as f64, used() - before].map(|bytes| bytes / objects as f64);
    let line = ["30 revisions".into()]
        .into_iter()
        .chain([one_copy / 1e3, stored / 1e3, stored / one_copy].map(table::figure));
    table::print(
        &[
            "Disk, kB",
            "one uncompressed copy",
            "the object and its revisions",
            "ratio",
        ],
        [line.collect()],
    );
}
