//! The JSON of many objects, end to end in a few blocks.
//!
//! Adding an object takes no memory for it alone. So its struct can be dropped at once, while that is in the CPU's
//! cache, and no small allocation settles in the gap.

use serde::Serialize;

use super::{Encoded, head::Layout, write::with_json};
use crate::base::error::{Error, Result};

/// Below the size from which glibc maps fresh pages for an allocation.
const BLOCK_BYTES: usize = 64 * 1024;

#[derive(Default)]
pub(crate) struct Packed(Vec<Block>);

struct Block {
    json: Vec<u8>,
    /// Where each ends.
    objects: Vec<(usize, Option<Layout>)>,
}

impl Packed {
    pub(crate) fn push(&mut self, object: &impl Serialize) -> Result<()> {
        with_json(object, |json, layout| self.push_json(json, layout)).map_err(Error::internal)
    }

    fn push_json(&mut self, json: &[u8], layout: Option<Layout>) {
        let block = match self.0.last_mut() {
            Some(last) if last.json.len() + json.len() <= BLOCK_BYTES => last,
            _ => self.0.push_mut(Block::starting_with(json.len())),
        };
        block.json.extend_from_slice(json);
        block.objects.push((block.json.len(), layout));
    }

    /// The objects in their order. A block is freed once it has been read.
    pub(crate) fn into_objects(self) -> impl Iterator<Item = Result<Encoded>> + Send {
        self.0.into_iter().flat_map(|Block { json, objects }| {
            let mut start = 0;
            objects.into_iter().map(move |(end, layout)| {
                let start = std::mem::replace(&mut start, end);
                Encoded::from_written(&json[start..end], layout)
            })
        })
    }
}

impl Block {
    /// With room for as many objects of this length as fit, and at least one.
    fn starting_with(length: usize) -> Self {
        let objects = (BLOCK_BYTES / length.max(1)).max(1);
        Self { json: Vec::with_capacity(length.max(BLOCK_BYTES)), objects: Vec::with_capacity(objects) }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn objects_of_any_size_come_out_as_they_went_in() {
        let mut random = fastrand::Rng::with_seed(1);
        let objects = Vec::from_iter((0..300).map(|n| {
            let longest = [10, 3000, 2 * BLOCK_BYTES][random.usize(..3)];
            json!({"metadata": {"name": n.to_string()}, "spec": "é".repeat(random.usize(..longest) / 2)})
        }));
        let mut packed = Packed::default();
        objects.iter().for_each(|object| packed.push(object).unwrap());

        let unpacked: Vec<_> = packed.into_objects().map(Result::unwrap).collect();
        assert_eq!(unpacked.len(), objects.len());
        for (unpacked, object) in unpacked.iter().zip(&objects) {
            assert_eq!(unpacked.json(), object.to_string());
            assert_eq!(unpacked.name(), object["metadata"]["name"]);
        }
    }

    #[test]
    fn what_is_no_object_is_an_error_in_its_place() {
        let mut packed = Packed::default();
        [json!({"metadata": {}}), json!({}), json!({"metadata": {}})].iter().for_each(|it| packed.push(it).unwrap());
        assert_eq!(Vec::from_iter(packed.into_objects().map(|object| object.is_ok())), [true, false, true]);
    }
}
