//! The bytes that stand for an object's JSON: itself, a zstd frame, or a frame that refers to an earlier state.

use std::{borrow::Cow, cell::RefCell, io};

use zstd::{
    bulk::Compressor,
    zstd_safe::{self, CParameter, DCtx},
};

/// Below this, compression saves less than it costs.
const COMPRESSED_FROM: usize = 2000;
const LEVEL: i32 = 1;
/// What is kept is worth compressing from a smaller size, at a level that takes half the time.
const KEPT_COMPRESSED_FROM: usize = 800;
const FAST_LEVEL: i32 = -1;
/// How every frame begins, and no JSON does: <https://www.rfc-editor.org/rfc/rfc8878#name-zstandard-frames>
const MAGIC: [u8; 4] = [0x28, 0xB5, 0x2F, 0xFD];
/// The widest window that zstd reads unless it is told otherwise, as a power of two.
const MAX_WINDOW_LOG: u32 = 27;
/// From about here, the usual search no longer remembers the start of a base.
const LONG_DISTANCE: usize = 16 << 10;
const MAX_REUSED_WINDOW: usize = 256 << 10;
/// The most that an `Encoded` holds.
const MAX_JSON_BYTES: u64 = i32::MAX as u64;

thread_local! {
    static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::default();
    static DIFFERENCER: RefCell<Compressor<'static>> = RefCell::default();
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::default();
}

pub(super) fn pack(json: &[u8]) -> io::Result<Vec<u8>> {
    match json.len() {
        ..COMPRESSED_FROM => Ok(json.to_vec()),
        _ => compress(json, LEVEL),
    }
}

/// For a revision or a deleted object. Compaction does not give its room to later rows, and it is seldom read.
pub(super) fn pack_to_keep(json: &[u8]) -> io::Result<Vec<u8>> {
    match json.len() {
        KEPT_COMPRESSED_FROM..COMPRESSED_FROM => compress(json, FAST_LEVEL),
        _ => pack(json),
    }
}

fn compress(json: &[u8], level: i32) -> io::Result<Vec<u8>> {
    COMPRESSOR.with_borrow_mut(|compressor| {
        compressor.set_compression_level(level)?;
        compressor.compress(json)
    })
}

pub(super) fn unpack(packed: &[u8]) -> io::Result<Cow<'_, [u8]>> {
    if !packed.starts_with(&MAGIC) {
        return Ok(packed.into());
    }
    decompress(packed, &[]).map(Cow::Owned)
}

/// How `json` differs from what is packed in `base`.
pub(super) fn pack_difference(json: &[u8], base: &[u8]) -> io::Result<Vec<u8>> {
    let base = unpack(base)?;
    let window_log = (base.len() + json.len()).ilog2() + 1;
    let compress = |compressor: &mut Compressor<'_>| {
        compressor.set_compression_level(LEVEL)?;
        compressor.set_parameter(CParameter::WindowLog(window_log.clamp(10, MAX_WINDOW_LOG)))?;
        compressor.set_parameter(CParameter::EnableLongDistanceMatching(
            base.len() >= LONG_DISTANCE,
        ))?;
        compressor.compress_with_prefix(json, &base)
    };
    // The tables of a large window are not worth their memory.
    match base.len() + json.len() {
        ..=MAX_REUSED_WINDOW => DIFFERENCER.with_borrow_mut(compress),
        _ => compress(&mut Compressor::default()),
    }
}

pub(super) fn unpack_difference(difference: &[u8], base: &[u8]) -> io::Result<Vec<u8>> {
    decompress(difference, &unpack(base)?)
}

/// A prefix is read as a dictionary of plain content, which JSON always is to zstd.
fn decompress(frame: &[u8], prefix: &[u8]) -> io::Result<Vec<u8>> {
    let size = zstd_safe::get_frame_content_size(frame)
        .ok()
        .flatten()
        .filter(|size| *size <= MAX_JSON_BYTES);
    let mut json = Vec::with_capacity(size.ok_or(io::ErrorKind::InvalidData)? as usize);
    let read = DECOMPRESSOR
        .with_borrow_mut(|context| context.decompress_using_dict(&mut json, frame, prefix));
    read.map_err(|code| io::Error::other(zstd_safe::get_error_name(code)))?;
    Ok(json)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_packed_comes_back_and_a_small_edit_takes_little_room() {
        let mut random = fastrand::Rng::with_seed(14);
        for size in [1, 799, 800, 1_999, 2_000, 20_000, 1_500_000] {
            let old: Vec<u8> = (0..size).map(|_| random.digit(16) as u8).collect();
            let base = pack(&old).unwrap();
            assert_eq!(unpack(&base).unwrap(), old);
            assert_eq!(base.len() < old.len(), size >= COMPRESSED_FROM);
            let kept = pack_to_keep(&old).unwrap();
            assert_eq!(unpack(&kept).unwrap(), old);
            assert_eq!(kept.starts_with(&MAGIC), size >= KEPT_COMPRESSED_FROM);

            let mut new = old.clone();
            for _ in 0..3 {
                new.insert(random.usize(..new.len()), b'x');
            }
            let difference = pack_difference(&new, &base).unwrap();
            assert_eq!(unpack_difference(&difference, &base).unwrap(), new);
            assert!(
                difference.len() < 1_000,
                "{} bytes for {size}",
                difference.len()
            );
        }
    }
}
