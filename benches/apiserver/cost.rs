//! CPU for each operation, and peak memory, with 10,000 objects.

use crate::{
    chart, cpu,
    load::{Until, Work},
    rounds::{ROUND, Row},
    size,
    table::{self, figure},
    target::{Kind, Target, cached, plane},
    watchers,
};

const KINDS: [Kind; 5] = [
    Kind::Native,
    Kind::Sqlite,
    Kind::Postgres,
    Kind::Typed,
    Kind::TypedShared,
];

pub(crate) fn run() {
    let objects = size::count(10_000);
    let (theirs, ours) = (plane(), plane());
    let rows = measure(&KINDS.map(|kind| {
        eprintln!("filling {}", kind.name());
        let plane = if kind == Kind::Native { &theirs } else { &ours };
        Target::start(plane, kind).holding(objects)
    }));
    let lines = rows.iter().map(|row| {
        let ours = (1..KINDS.len()).map(|side| {
            format!(
                "{} ({}×)",
                figure(row.median(side)),
                figure(row.ratio(0, side))
            )
        });
        [row.name.clone(), figure(row.median(0))]
            .into_iter()
            .chain(ours)
            .collect()
    });
    let title = format!("{} objects", table::count(objects));
    table::print(
        &[&[title.as_str()], &KINDS.map(Kind::name)[..]].concat(),
        lines,
    );
    table::print_worst_spread(&rows);

    let ratios: Vec<_> = rows
        .iter()
        .map(|row| (&*row.name, row.ratio(0, 1)))
        .collect();
    let svg = chart::bars(
        "Times less than kube-apiserver + etcd, with SQLite",
        &ratios,
    );
    let file = concat!(env!("CARGO_TARGET_TMPDIR"), "/performance.svg");
    std::fs::write(file, svg).unwrap();
    eprintln!("the chart is in {file}");
}

fn measure(targets: &[Target]) -> Vec<Row> {
    let (one, all) = (cached("small", "/order-0", ""), cached("big", "", ""));
    let rare = cached("big", "", "&labelSelector=tier%3Drare");
    vec![
        compare("get, µs", targets, &Work::Get(one), 16),
        compare("list, ms", targets, &Work::Get(all.clone()), 8).divided_by(1e3),
        compare(
            "list by label, 10 matches, µs",
            targets,
            &Work::Get(rare),
            16,
        ),
        compare("list as a table, ms", targets, &Work::Table(all), 4).divided_by(1e3),
        // Before the writes, of which a faster server does more.
        Row::once("peak memory, MiB", targets, |target| target.peak_memory()),
        watchers::compare(targets),
        compare("patch, µs", targets, &Work::Patch, 16),
        compare("server-side apply, µs", targets, &Work::Apply, 16),
        compare("create, µs", targets, &Work::Create("made", "common"), 16),
    ]
}

/// Microseconds of CPU for one request, after one request to warm up.
pub(crate) fn compare(name: &str, targets: &[Target], work: &Work, at_once: usize) -> Row {
    for target in targets {
        work.run(&target.client, 1, Until::Count(1));
    }
    Row::measure(name, targets, |target| round(target, work, at_once))
}

pub(crate) fn round(target: &Target, work: &Work, at_once: usize) -> f64 {
    cpu::per_operation(|| target.spent_on(work, at_once, Until::Elapsed(size::time(ROUND))))
}
