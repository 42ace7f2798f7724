//! Closes tracepoint events off the user's clock.
//!
//! Closing the last event on a tracepoint waits for a grace period of 50 ms or more, and so does exiting
//! with one open. A descriptor that is in flight on an unreachable socket is instead closed by the kernel's
//! collector of socket cycles, in the background.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};

use super::record::Role;
use super::streams::Stream;
use crate::sys::event::Event;

/// The events must have been disabled. If the hand-over fails, they are simply closed here.
pub(super) fn close(streams: Vec<Stream>) {
    // One event keeps its tracepoint registered, so that closing the others is quick.
    let mut kept: Vec<(u64, Arc<Event>)> = Vec::new();
    for stream in &streams {
        for (event, writer) in stream.events.iter().zip(&stream.writers) {
            let tracepoint = match writer.role {
                Role::Wakings(layout) => layout.id,
                Role::SyscallEntries(layout) => layout.enter_id,
                Role::SyscallExits(layout) => layout.exit_id,
                _ => continue,
            };
            if kept.iter().all(|&(known, _)| known != tracepoint) {
                kept.push((tracepoint, Arc::clone(event)));
            }
        }
    }
    drop(streams);
    if !kept.is_empty() {
        let _ = abandon(kept.into_iter().map(|(_, event)| event).collect());
    }
}

fn abandon(events: Vec<Arc<Event>>) -> io::Result<()> {
    let (sender, receiver) = UnixStream::pair()?;
    let descriptors: Vec<BorrowedFd<'_>> =
        events.iter().map(|event| event.as_fd()).chain([receiver.as_fd()]).collect();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(4))];
    let mut message = SendAncillaryBuffer::new(&mut space);
    message.push(SendAncillaryMessage::ScmRights(&descriptors));
    rustix::net::sendmsg(&sender, &[IoSlice::new(&[0])], &mut message, SendFlags::DONTWAIT)?;
    // Closing the sender starts the collector, so all other references must be gone by then.
    drop((events, receiver));
    drop(sender);
    Ok(())
}
