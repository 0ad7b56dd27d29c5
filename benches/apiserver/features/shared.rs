//! A Store of `Arc`s, served by `Delegate::shared`.

use super::sizes::{Plane, Sizes};
use crate::{
    cost::compare,
    load::Work,
    order,
    rounds::Row,
    target::{Kind, Target},
};

pub(super) fn rows() -> Vec<Row> {
    list_and_patch("shared Stores", Sizes::usually(1_000), |plane| {
        Target::start(plane, Kind::TypedShared)
    })
}

pub(super) fn list_and_patch(
    feature: &str,
    objects: Sizes,
    start: fn(&Plane) -> Target,
) -> Vec<Row> {
    let targets = objects.serve(|plane, objects| start(plane).holding(objects));
    let list = Work::Get(order::path("big"));
    vec![
        compare(
            &format!("{feature}: a list of {objects} objects"),
            &targets,
            &list,
            4,
        ),
        compare(
            &format!("{feature}: a patch beside {objects} objects"),
            &targets,
            &Work::Patch,
            16,
        ),
    ]
}
