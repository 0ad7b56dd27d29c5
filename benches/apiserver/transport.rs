//! CPU for the operations that are mostly transport. Run it before and after a change to `src/http/transport`.

use crate::{
    cost::compare,
    load::Work,
    table::{self, figure},
    target::{Kind, Target, cached, plane},
    watchers,
};

pub(crate) fn run() {
    let target = [Target::start(&plane(), Kind::Sqlite)];
    let get = Work::Get(cached("small", "/order-0", ""));
    let rows = [
        compare("get, 16 at once, µs", &target, &get, 16),
        compare("get, 1 at once, µs", &target, &get, 1),
        watchers::compare(&target),
        compare("patch, 16 at once, µs", &target, &Work::Patch, 16),
    ];
    let lines = rows.map(|row| vec![row.name.clone(), figure(row.median(0))]);
    table::print(&["SQLite", "CPU"], lines);
}
