//! Queries of a namespace, and writes beside a live one.

use super::sizes::Sizes;
use crate::{
    cost::compare,
    load::Work,
    order,
    rounds::Row,
    target::{Kind, Target},
};

pub(super) fn rows() -> Vec<Row> {
    let objects = Sizes::usually(5_000);
    let targets =
        objects.serve(|plane, objects| Target::start(plane, Kind::Sqlite).holding(objects));
    let query = |terms: &str| format!("/apis/{}/v1/orders?fieldSelector={terms}", order::GROUP);
    let window = query("@sort=-Total,@top=50");
    let counts = query("@count=metadata.namespace%7CCustomer");
    let mut rows = Vec::from(
        [
            ("a sorted page", &window),
            ("a name search", &query("Name~=abc")),
            ("counts", &counts),
        ]
        .map(|(what, path)| {
            compare(
                &format!("queries: {what} among {objects} objects"),
                &targets,
                &Work::Get(path.clone()),
                2,
            )
        }),
    );
    let patch = |how| {
        compare(
            &format!("queries: a patch among {objects} objects, {how}"),
            &targets,
            &Work::Patch,
            16,
        )
    };
    rows.push(patch("which the columns follow"));
    let watch = |target: &Target| {
        [&window, &counts].map(|path| target.client.watch(&format!("{path}&watch=true")))
    };
    let _open = targets.each_ref().map(watch);
    rows.push(patch("which a live window and live counts follow"));
    rows
}
