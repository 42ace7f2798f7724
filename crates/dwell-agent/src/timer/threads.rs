//! Gives each new thread a timer, and takes it away at the thread's end.

use core::ffi::c_int;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicUsize};

use super::clock;
use crate::loader;
use crate::thread::Thread;

/// More than this many threads that have not run yet get no timer.
const MAX_STARTING: usize = 2048;
/// The C library's frames above a thread's first function take less.
const ENTRY_FRAMES_BYTES: usize = 1024;
const EAGAIN: c_int = 11;

type Body = unsafe extern "C" fn(usize) -> usize;
type Create = unsafe extern "C" fn(usize, usize, Body, usize) -> c_int;

/// What a new thread needs to know. It is free while `body` is zero.
struct Start {
    body: AtomicUsize,
    argument: AtomicUsize,
    creator: AtomicUsize,
    stack_size: AtomicUsize,
}

static STARTS: [Start; MAX_STARTING] = [const {
    Start {
        body: AtomicUsize::new(0),
        argument: AtomicUsize::new(0),
        creator: AtomicUsize::new(0),
        stack_size: AtomicUsize::new(0),
    }
}; _];
static NEXT_CREATE: AtomicUsize = AtomicUsize::new(0);
static END_KEY: AtomicU32 = AtomicU32::new(u32::MAX);

unsafe extern "C" {
    fn pthread_key_create(key: *mut u32, destructor: extern "C" fn(usize)) -> c_int;
    fn pthread_setspecific(key: u32, value: usize) -> c_int;
    fn pthread_attr_getstacksize(attributes: usize, size: *mut usize) -> c_int;
    safe fn pthread_self() -> usize;
}

pub(super) fn watch_ends() {
    extern "C" fn end(_: usize) {
        super::end_thread();
    }
    // SAFETY: The call writes one key.
    unsafe { pthread_key_create(END_KEY.as_ptr(), end) };
}

/// # Safety
///
/// As for the C function.
#[cfg_attr(preloaded, unsafe(no_mangle))]
pub unsafe extern "C" fn pthread_create(
    thread: usize,
    attributes: usize,
    body: Body,
    argument: usize,
) -> c_int {
    if NEXT_CREATE.load(Relaxed) == 0 {
        NEXT_CREATE.store(loader::next(c"pthread_create").unwrap_or(0), Relaxed);
    }
    // SAFETY: The address is that function's, or zero.
    let create: Option<Create> = unsafe { core::mem::transmute(NEXT_CREATE.load(Relaxed)) };
    let Some(create) = create else { return EAGAIN };
    let take =
        |start: &Start| start.body.compare_exchange(0, body as usize, Acquire, Relaxed).is_ok();
    let Some(index) = super::port().and_then(|_| STARTS.iter().position(take)) else {
        // SAFETY: These are the program's own arguments.
        return unsafe { create(thread, attributes, body, argument) };
    };
    let (start, defaults) = (&STARTS[index], [0_u64; 8]);
    start.argument.store(argument, Relaxed);
    start.creator.store(Thread::current().id.get(), Relaxed);
    // SAFETY: To glibc, zeros are the default attributes. `begin` goes on to the program's function.
    let error = unsafe {
        pthread_attr_getstacksize(
            if attributes == 0 { defaults.as_ptr() as usize } else { attributes },
            start.stack_size.as_ptr(),
        );
        create(thread, attributes, begin, index)
    };
    if error != 0 {
        start.body.store(0, Release);
    }
    clock::take_signal();
    error
}

unsafe extern "C" fn begin(index: usize) -> usize {
    let (body, argument) = prepare(&STARTS[index % MAX_STARTING]);
    // SAFETY: The program passed both to `pthread_create`.
    unsafe { core::mem::transmute::<usize, Body>(body)(argument) }
}

/// Apart from `begin`, so that this leaves no frame under the thread's function.
#[inline(never)]
fn prepare(start: &Start) -> (usize, usize) {
    let [argument, creator, size] =
        [&start.argument, &start.creator, &start.stack_size].map(|word| word.load(Relaxed));
    let (body, thread) = (start.body.swap(0, Release), Thread::current());
    // glibc keeps a thread's own record at the top of its stack.
    let top = ((&raw const body).addr() + ENTRY_FRAMES_BYTES).min(pthread_self());
    thread.stack.set([pthread_self().saturating_sub(size), top]);
    // SAFETY: The call checks its key, and the value is only there to be other than null.
    unsafe { pthread_setspecific(END_KEY.load(Relaxed), 1) };
    super::begin_thread(thread, creator);
    (body, argument)
}
