//! A [VFS shim](https://sqlite.org/vfs.html#vfs_shims), which shows [`Pages`] all that SQLite reads and writes.
//!
//! SQLite has only a C interface for this, so here is the crate's only `unsafe` code. It all rests on
//! [SQLite's side of that interface](https://sqlite.org/c3ref/io_methods.html): a method gets a file that [`open`] has
//! opened and that is not closed yet, and a buffer of the length given.
#![allow(unsafe_code)]

use std::{
    collections::BTreeMap,
    ffi::{CStr, CString, c_char, c_int, c_void},
    ptr, slice,
    sync::{Arc, LazyLock, Weak},
};

use parking_lot::Mutex;
use rusqlite::{
    Connection,
    ffi::{self, sqlite3_file, sqlite3_io_methods, sqlite3_vfs},
};

use super::pages::{File, Pages};

const NAME: &CStr = c"kube-delegate";

/// The name to open a connection with.
pub(super) fn name() -> &'static CStr {
    LazyLock::force(&UNDERLYING);
    NAME
}

/// Of a connection that was opened with [`name`].
pub(super) fn pages_of(connection: &Connection) -> Arc<Pages> {
    // SAFETY: A connection to a file has a main database, whose name lasts as long as the connection.
    let path = unsafe {
        CStr::from_ptr(ffi::sqlite3_db_filename(
            connection.handle(),
            c"main".as_ptr(),
        ))
    };
    pages_at(path)
}

fn pages_at(path: &CStr) -> Arc<Pages> {
    static OPEN: Mutex<BTreeMap<CString, Weak<Pages>>> = Mutex::new(BTreeMap::new());
    let mut open = OPEN.lock();
    open.retain(|_, pages| pages.strong_count() > 0);
    let known = open.entry(path.into()).or_default();
    let pages = known.upgrade().unwrap_or_default();
    *known = Arc::downgrade(&pages);
    pages
}

/// The operating system's VFS, which SQLite keeps for as long as the process runs.
struct Underlying(*mut sqlite3_vfs);
// SAFETY: The pointer is only handed back to SQLite, which is built for threads.
unsafe impl Send for Underlying {}
// SAFETY: As above.
unsafe impl Sync for Underlying {}

/// Using it first registers the shim. Should that fail, no connection can be opened with the shim's name.
static UNDERLYING: LazyLock<Underlying> = LazyLock::new(|| {
    // SAFETY: A VFS is plain data, and the copy is never freed.
    unsafe {
        let underlying = ffi::sqlite3_vfs_find(ptr::null());
        if !underlying.is_null() {
            let shim = sqlite3_vfs {
                szOsFile: size_of::<Shim>() as c_int + (*underlying).szOsFile,
                zName: NAME.as_ptr(),
                xOpen: Some(open),
                ..*underlying
            };
            ffi::sqlite3_vfs_register(Box::into_raw(Box::new(shim)), 0);
        }
        Underlying(underlying)
    }
});

/// The start of the memory that SQLite gives an open file. The underlying VFS has the rest.
#[repr(C, align(8))]
struct Shim {
    base: sqlite3_file,
    pages: Arc<Pages>,
    file: File,
}

fn underlying(file: *mut sqlite3_file) -> *mut sqlite3_file {
    file.wrapping_byte_add(size_of::<Shim>())
}

/// Calls a method of the underlying file.
macro_rules! call {
    ($file:ident.$method:ident($($argument:ident),*)) => {
        (*(*underlying($file)).pMethods).$method.map(|method| method(underlying($file), $($argument),*))
    };
}

/// A method that does nothing else.
macro_rules! pass_on {
    ($method:ident($($argument:ident: $type:ty),*)) => {{
        unsafe extern "C" fn method(file: *mut sqlite3_file, $($argument: $type),*) -> c_int {
            unsafe { call!(file.$method($($argument),*)) }.unwrap_or(ffi::SQLITE_MISUSE)
        }
        Some(method)
    }};
}

/// Version 2 has no memory maps, so every page comes through [`read`].
static METHODS: sqlite3_io_methods = sqlite3_io_methods {
    iVersion: 2,
    xClose: Some(close),
    xRead: Some(read),
    xWrite: Some(write),
    xTruncate: pass_on!(xTruncate(size: i64)),
    xSync: pass_on!(xSync(flags: c_int)),
    xFileSize: pass_on!(xFileSize(size: *mut i64)),
    xLock: pass_on!(xLock(level: c_int)),
    xUnlock: pass_on!(xUnlock(level: c_int)),
    xCheckReservedLock: pass_on!(xCheckReservedLock(is_held: *mut c_int)),
    xFileControl: pass_on!(xFileControl(operation: c_int, argument: *mut c_void)),
    xSectorSize: pass_on!(xSectorSize()),
    xDeviceCharacteristics: pass_on!(xDeviceCharacteristics()),
    xShmMap: pass_on!(xShmMap(region: c_int, size: c_int, extends: c_int, to: *mut *mut c_void)),
    xShmLock: pass_on!(xShmLock(first: c_int, count: c_int, flags: c_int)),
    xShmBarrier: Some(barrier),
    xShmUnmap: pass_on!(xShmUnmap(deletes: c_int)),
    xFetch: None,
    xUnfetch: None,
};

unsafe extern "C" fn open(
    _shim: *mut sqlite3_vfs,
    name: *const c_char,
    file: *mut sqlite3_file,
    flags: c_int,
    granted: *mut c_int,
) -> c_int {
    // SAFETY: `file` has room for a `Shim` and an underlying file, and is aligned to 8 bytes.
    unsafe {
        let vfs = UNDERLYING.0;
        let open = |file| {
            let opened = (*vfs).xOpen.map(|it| it(vfs, name, file, flags, granted));
            opened.unwrap_or(ffi::SQLITE_MISUSE)
        };
        let kind = match flags {
            _ if name.is_null() => return open(file),
            _ if flags & ffi::SQLITE_OPEN_MAIN_DB != 0 => File::Database,
            _ if flags & ffi::SQLITE_OPEN_WAL != 0 => File::WriteAheadLog,
            _ => return open(file),
        };
        (*file).pMethods = ptr::null();
        let code = open(underlying(file));
        // SQLite closes a file that has methods, even if it could not be opened.
        if !(*underlying(file)).pMethods.is_null() {
            file.cast::<Shim>().write(Shim {
                base: sqlite3_file { pMethods: &METHODS },
                pages: pages_at(CStr::from_ptr(ffi::sqlite3_filename_database(name))),
                file: kind,
            });
        }
        code
    }
}

unsafe extern "C" fn close(file: *mut sqlite3_file) -> c_int {
    unsafe {
        file.cast::<Shim>().drop_in_place();
        call!(file.xClose()).unwrap_or(ffi::SQLITE_MISUSE)
    }
}

unsafe extern "C" fn read(
    file: *mut sqlite3_file,
    buffer: *mut c_void,
    length: c_int,
    offset: i64,
) -> c_int {
    let code = unsafe { call!(file.xRead(buffer, length, offset)) }.unwrap_or(ffi::SQLITE_MISUSE);
    if !matches!(code, ffi::SQLITE_OK | ffi::SQLITE_IOERR_SHORT_READ) {
        return code;
    }
    // SAFETY: The buffer has been filled, with zeros past the end of the file.
    let bytes = unsafe { slice::from_raw_parts(buffer.cast(), length as usize) };
    let shim = unsafe { &*file.cast::<Shim>() };
    match shim.pages.check_read(shim.file, offset as u64, bytes) {
        true => code,
        false => ffi::SQLITE_IOERR_DATA,
    }
}

unsafe extern "C" fn write(
    file: *mut sqlite3_file,
    buffer: *const c_void,
    length: c_int,
    offset: i64,
) -> c_int {
    let bytes = unsafe { slice::from_raw_parts(buffer.cast(), length as usize) };
    let shim = unsafe { &*file.cast::<Shim>() };
    shim.pages.note_write(shim.file, offset as u64, bytes);
    unsafe { call!(file.xWrite(buffer, length, offset)) }.unwrap_or(ffi::SQLITE_MISUSE)
}

unsafe extern "C" fn barrier(file: *mut sqlite3_file) {
    unsafe { call!(file.xShmBarrier()) };
}
