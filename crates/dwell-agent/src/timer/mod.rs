//! The library that the `basic` access level preloads. It announces programs and threads, and samples them.
//!
//! It is loaded into every program, so it needs only what musl has too, and then does nothing.

mod clock;
mod messages;
mod threads;

use core::cell::UnsafeCell;
use core::ffi::{CStr, c_char, c_int};

use dwell_stream::Port;
use dwell_wire::timer::HUB_VARIABLE;

use crate::arch::{self, system_call};
use crate::loader;
use crate::thread::Thread;
pub use threads::pthread_create;

/// The kernel maps nothing else this close under the first stack.
const FIRST_STACK_SIZE: usize = 120 << 20;

struct Connection(UnsafeCell<Option<Port>>);

// SAFETY: It is written only while the process has one thread.
unsafe impl Sync for Connection {}

static CONNECTION: Connection = Connection(UnsafeCell::new(None));

type Words = *const *const c_char;

/// The library is linked to start before all others, and so to end after them.
#[used]
// SAFETY: The loader calls each entry of this section as a C function.
#[cfg_attr(preloaded, unsafe(link_section = ".init_array"))]
pub static CONSTRUCTOR: unsafe extern "C" fn(c_int, Words, Words) = construct;

#[used]
// SAFETY: As above.
#[cfg_attr(preloaded, unsafe(link_section = ".fini_array"))]
pub static DESTRUCTOR: extern "C" fn() = end_thread;

/// Otherwise AddressSanitizer stops a program into which anything is preloaded.
#[cfg_attr(preloaded, unsafe(no_mangle))]
pub extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}

fn port() -> Option<&'static Port> {
    // SAFETY: See `Connection`.
    unsafe { &*CONNECTION.0.get() }.as_ref()
}

fn call_without_arguments(number: usize) -> usize {
    // SAFETY: The callers only ask for ids.
    unsafe { system_call(number, [0; 4]) as usize }
}

/// Only glibc passes the arguments.
unsafe extern "C" fn construct(_: c_int, arguments: Words, environment: Words) {
    const AT_FORK: &CStr = c"__register_atfork";
    type AtFork = unsafe extern "C" fn(usize, usize, extern "C" fn(), usize) -> c_int;
    let Some(at_fork) = loader::next(c"gnu_get_libc_version").and(loader::next(AT_FORK)) else {
        return;
    };
    // SAFETY: The list is the one that the kernel made, no other thread exists yet, and the address is that function's.
    unsafe {
        let Some(Ok(port)) = loader::variable_in(environment, HUB_VARIABLE).map(Port::open) else {
            return;
        };
        CONNECTION.0.get().write(Some(port));
        core::mem::transmute::<usize, AtFork>(at_fork)(0, 0, forked, 0);
    }
    threads::watch_ends();
    clock::take_signal();
    let thread = Thread::current();
    thread.id.set(call_without_arguments(arch::GETTID));
    thread.stack.set([arguments.addr().saturating_sub(FIRST_STACK_SIZE), arguments.addr()]);
    messages::executed(call_without_arguments(arch::GETPPID));
    clock::start(thread);
}

extern "C" fn forked() {
    // In a new pid namespace, its ids would be those of other processes.
    if call_without_arguments(arch::GETPPID) == 0 {
        // SAFETY: See `Connection`.
        unsafe { CONNECTION.0.get().write(None) };
    }
    let thread = Thread::current();
    begin_thread(thread, thread.id.get());
}

fn begin_thread(thread: &'static Thread, creator: usize) {
    thread.id.set(call_without_arguments(arch::GETTID));
    messages::born(creator);
    clock::start(thread);
}

extern "C" fn end_thread() {
    let thread = Thread::current();
    // The child of a `vfork` or a bare `clone` has its parent's variables.
    if thread.id.get() == call_without_arguments(arch::GETTID) {
        clock::stop(thread);
        messages::ending();
    }
}
