//! Plain POSIX threads. Those of the standard library call `malloc` as they start and end.

use std::ffi::c_void;

use super::give_up;

pub(super) trait Body: Sync {
    fn run(&self);
}

#[derive(Clone, Copy)]
pub(super) struct Handle(libc::pthread_t);

/// # Safety
///
/// `body` must stay where it is until the thread has been joined.
pub(super) unsafe fn start<B: Body>(body: &B) -> Handle {
    extern "C" fn enter<B: Body>(body: *mut c_void) -> *mut c_void {
        // SAFETY: This is the reference that `start` was given, which its caller keeps valid.
        unsafe { &*body.cast::<B>() }.run();
        std::ptr::null_mut()
    }
    let mut thread = 0;
    // SAFETY: `enter` gets the type that it expects, and that is `Sync`.
    match unsafe {
        libc::pthread_create(
            &mut thread,
            std::ptr::null(),
            enter::<B>,
            std::ptr::from_ref(body).cast_mut().cast(),
        )
    } {
        0 => Handle(thread),
        errno => give_up(&format_args!(
            "a thread could not be started ({})",
            std::io::Error::from_raw_os_error(errno)
        )),
    }
}

impl Handle {
    /// Returns whether the thread has ended. Unless `waits`, it may not have.
    ///
    /// # Safety
    ///
    /// It must not have been joined.
    pub(super) unsafe fn join(self, waits: bool) -> bool {
        // SAFETY: The caller vouches for the handle.
        unsafe {
            if waits {
                libc::pthread_join(self.0, std::ptr::null_mut()) == 0
            } else {
                libc::pthread_tryjoin_np(self.0, std::ptr::null_mut()) == 0
            }
        }
    }
}
