//! SQLite's pages have no checksums, so the server remembers one for each page that it reads or writes.
//!
//! The indexes that find objects are [checked](super::integrity) before they are used, which reads all their pages.
//! If a failing disk or another program then changes a page, reading that fails. So does every later transaction, until
//! the history has been ended and the checks have begun again.

use std::{
    num::NonZeroU32,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
};

use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use crate::storage::{change::crc32, durable::Failure};

/// The two files that hold pages.
#[derive(Clone, Copy)]
pub(super) enum File {
    Database,
    WriteAheadLog,
}

/// What is known of one database's pages. All its connections share this.
#[derive(Default)]
pub(super) struct Pages {
    checksums: Mutex<Checksums>,
    are_trusted: AtomicBool,
    /// A check has it to itself, since that takes each page as it finds it.
    in_use: RwLock<()>,
}

#[derive(Default)]
struct Checksums {
    page_size: usize,
    /// For each [`File`], by place.
    of_files: [Vec<Option<NonZeroU32>>; 2],
}

impl Checksums {
    /// `None` for what is not a whole page, such as a header.
    fn at(&mut self, file: File, offset: u64, bytes: &[u8]) -> Option<&mut Option<NonZeroU32>> {
        if bytes.len() != self.page_size {
            return None;
        }
        // The log has a header before each page, so some places there stay empty.
        let place = offset.checked_div(self.page_size as u64)? as usize;
        let of_file = &mut self.of_files[file as usize];
        if of_file.len() <= place {
            of_file.resize(place + 1, None);
        }
        of_file.get_mut(place)
    }
}

fn checksum(bytes: &[u8]) -> NonZeroU32 {
    NonZeroU32::new(crc32(&[bytes]) as u32).unwrap_or(NonZeroU32::MIN)
}

impl Pages {
    /// Nothing is remembered before this.
    pub(super) fn set_size(&self, bytes: usize) {
        self.checksums.lock().page_size = bytes;
    }

    /// To be held for a transaction.
    pub(super) fn trusted(&self) -> Result<RwLockReadGuard<'_, ()>, Failure> {
        let in_use = self.in_use.try_read();
        in_use
            .filter(|_| self.are_trusted.load(SeqCst))
            .ok_or(Failure::Restored)
    }

    /// Forgets every checksum, and trusts the pages as `check` finds or leaves them.
    pub(super) fn trust_after(
        &self,
        check: impl FnOnce() -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let _alone = self.in_use.write();
        self.checksums.lock().of_files = Default::default();
        let outcome = check();
        self.are_trusted.store(outcome.is_ok(), SeqCst);
        outcome
    }

    pub(super) fn note_write(&self, file: File, offset: u64, bytes: &[u8]) {
        let written = checksum(bytes);
        if let Some(noted) = self.checksums.lock().at(file, offset, bytes) {
            *noted = Some(written);
        }
    }

    /// False if the page is not as it was last read or written.
    pub(super) fn check_read(&self, file: File, offset: u64, bytes: &[u8]) -> bool {
        let found = checksum(bytes);
        let is_same = (self.checksums.lock().at(file, offset, bytes))
            .is_none_or(|noted| *noted.get_or_insert(found) == found);
        if !is_same && self.are_trusted.swap(false, SeqCst) {
            tracing::error!(
                "a page of the database has changed: its disk is failing, or another program has written to it"
            );
        }
        is_same
    }
}
