//! How many objects go into one ConversionReview.

pub(super) const MAX_OBJECTS: usize = 500;

/// Web servers commonly refuse a body of over 1 MiB.
const MAX_REVIEW_BYTES: usize = 1 << 20;
/// More than a review takes without its objects, even with the longest group and version.
const ENVELOPE_BYTES: usize = 1024;

/// Given the sizes of the objects that are waiting. The first always goes, however large it is.
pub(super) fn length(sizes: impl Iterator<Item = usize>) -> usize {
    let totals = sizes.scan(ENVELOPE_BYTES, |total, size| {
        *total += size + ",".len();
        Some(*total)
    });
    totals
        .take_while(|total| *total < MAX_REVIEW_BYTES)
        .count()
        .max(1)
}
