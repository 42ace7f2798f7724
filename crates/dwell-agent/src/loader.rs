//! What the agent asks of the dynamic loader. Only `module_at` is used once the agent has started.

use core::ffi::{CStr, c_char, c_int, c_ulong, c_void};
use core::ptr::null_mut;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize};

const RTLD_NEXT: *mut c_void = -1_isize as *mut c_void;
const RTLD_DL_SYMENT: c_int = 1;
const RT_DELETE: u32 = 2;
const R_STATE_OFFSET: usize = 24;
const AT_PAGESZ: c_ulong = 6;
const AT_ENTRY: c_ulong = 9;
const PROT_READ: c_int = 1;
const PROT_WRITE: c_int = 2;

#[derive(Default)]
#[repr(C)]
struct DlInfo {
    path: usize,
    base: usize,
    symbol: [usize; 2],
}

#[derive(Default)]
#[repr(C)]
struct FoundObject {
    flags: u64,
    start: usize,
    end: usize,
    link_map: usize,
    eh_frame_hdr: usize,
    reserved: [u64; 7],
}

unsafe extern "C" {
    static environ: *const *const c_char;
    fn dlsym(handle: *mut c_void, name: *const c_char) -> usize;
    fn dladdr1(address: usize, info: *mut DlInfo, extra: *mut *mut u64, what: c_int) -> c_int;
    fn mprotect(address: usize, size: usize, protection: c_int) -> c_int;
    safe fn dlerror() -> *const c_char;
    safe fn getauxval(kind: c_ulong) -> c_ulong;
}

static FIND_OBJECT: AtomicUsize = AtomicUsize::new(0);
static NO_LOADER_STATE: AtomicU32 = AtomicU32::new(0);
static LOADER_STATE: AtomicPtr<u32> = AtomicPtr::new(NO_LOADER_STATE.as_ptr());

pub(crate) fn start() {
    FIND_OBJECT.store(first(c"_dl_find_object").unwrap_or(0), Relaxed);
    if let Some(debug) = first(c"_r_debug") {
        LOADER_STATE.store((debug + R_STATE_OFFSET) as *mut u32, Relaxed);
    }
}

/// The definition that the program would use without the agent.
pub(crate) fn next(name: &CStr) -> Option<usize> {
    look_up(RTLD_NEXT, name)
}

/// The definition that the program uses.
pub(crate) fn first(name: &CStr) -> Option<usize> {
    look_up(null_mut(), name)
}

fn look_up(handle: *mut c_void, name: &CStr) -> Option<usize> {
    // SAFETY: The handle is one of the two that need no library.
    let address = unsafe { dlsym(handle, name.as_ptr()) };
    // A failure would be the program's next `dlerror`. The second call frees its text.
    while address == 0 && !dlerror().is_null() {}
    (address != 0).then_some(address)
}

/// The library's base address and path, and the dynamic symbol at `address`.
fn describe(address: usize) -> Option<(DlInfo, *mut u64)> {
    let (mut info, mut symbol) = (DlInfo::default(), null_mut());
    // SAFETY: The call writes only to its two outputs.
    (unsafe { dladdr1(address, &mut info, &mut symbol, RTLD_DL_SYMENT) } != 0)
        .then_some((info, symbol))
}

/// The path of the library that was loaded with the program and holds `address`.
pub(crate) fn library_at(address: usize) -> Option<&'static CStr> {
    let path = Some(describe(address)?.0.path).filter(|&path| path != 0)?;
    // SAFETY: The loader keeps the name for as long as the library.
    Some(unsafe { CStr::from_ptr(path as *const c_char) })
}

/// Takes one of the agent's own functions out of its symbol table. The loader skips a symbol of value zero.
pub(crate) fn withdraw(function: usize) {
    let Some((_, symbol)) = describe(function).filter(|(_, symbol)| !symbol.is_null()) else {
        return;
    };
    let (value, page_size) = (symbol.wrapping_add(1), getauxval(AT_PAGESZ) as usize);
    let page = value as usize & !(page_size - 1);
    // SAFETY: The second word of a symbol is its value. Its page is the agent's, and holds no code.
    unsafe {
        if mprotect(page, page_size, PROT_READ | PROT_WRITE) == 0 {
            value.write(0);
            mprotect(page, page_size, PROT_READ);
        }
    }
}

pub(crate) fn executable_entry() -> u64 {
    getauxval(AT_ENTRY)
}

/// Hooks can run before the C library has set the environment up.
pub(crate) fn has_environment() -> bool {
    // SAFETY: This only reads the pointer.
    !unsafe { environ }.is_null()
}

/// Not `getenv`, which shells replace with their own.
pub(crate) fn variable(name: &str) -> Option<&'static CStr> {
    // SAFETY: No other thread exists yet.
    unsafe { variable_in(environ, name) }
}

/// # Safety
///
/// `list` must be null, or C strings that end with null and stay as they are.
pub(crate) unsafe fn variable_in(list: *const *const c_char, name: &str) -> Option<&'static CStr> {
    // SAFETY: The caller vouches for it.
    let entries = (0..).map_while(|index| unsafe {
        Some(CStr::from_ptr(list.as_ref().map(|_| *list.add(index))?.as_ref()?))
    });
    let mut values = entries.filter_map(|entry| {
        entry.to_bytes_with_nul().strip_prefix(name.as_bytes())?.strip_prefix(b"=")
    });
    CStr::from_bytes_with_nul(values.next()?).ok()
}

/// Whether `dlclose` is unmapping a library. It frees that library's records before it is done.
#[inline(always)]
pub(crate) fn is_unloading() -> bool {
    // SAFETY: The pointer is to a word that lives as long as the process.
    unsafe { AtomicU32::from_ptr(LOADER_STATE.load(Relaxed)) }.load(Relaxed) == RT_DELETE
}

/// The memory of the module around `address`, and the address of its `.eh_frame_hdr`. It takes no lock.
///
/// # Safety
///
/// The module must stay loaded, as one does that has a frame on the caller's stack.
pub(crate) unsafe fn module_at<'a>(address: usize) -> Option<(&'a [u8], usize)> {
    type FindObject = unsafe extern "C" fn(usize, *mut FoundObject) -> c_int;
    let mut found = FoundObject::default();
    // SAFETY: The address is that function's or zero. Of the module, only its unwind tables are ever read.
    unsafe {
        let find: Option<FindObject> = core::mem::transmute(FIND_OBJECT.load(Relaxed));
        (find?(address, &mut found) == 0 && found.start != 0).then(|| {
            let size = found.end.saturating_sub(found.start);
            (core::slice::from_raw_parts(found.start as *const u8, size), found.eh_frame_hdr)
        })
    }
}
