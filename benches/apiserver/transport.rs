//! CPU for the operations that are mostly transport. Run it before and after a change to `src/http/transport`.

use crate::{
    cost, figure,
    load::Work,
    median, print_table,
    target::{Kind, Target, cached},
};

pub(crate) fn run() {
    let target = Target::start(Kind::Sqlite, 10);
    let get = Work::Get(cached("small", "/order-0", ""));
    let figures = [
        ("get, 16 at once, µs", target.cost(&get, 16)),
        ("get, 1 at once, µs", target.cost(&get, 1)),
        (
            "watch event to 1 of 200 watchers, µs",
            median([(); 3].map(|()| cost::delivery(&target))),
        ),
        ("patch, 16 at once, µs", target.cost(&Work::Patch, 16)),
    ];
    print_table(
        &["SQLite", "CPU"],
        figures.map(|(name, value)| vec![name.into(), figure(value)]),
    );
}
