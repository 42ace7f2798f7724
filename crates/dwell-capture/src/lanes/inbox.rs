//! The archiver's end: hands out the deliveries' items in step with the kernel's records.

use std::sync::mpsc::{Receiver, Sender};

use dwell_format::{Nanos, Pid, Tid};
use dwell_stream::Hub;

use super::{Delivery, Item, Request, Rows};

pub(crate) enum Next {
    Item(Item),
    /// Those of the items handed out since the last of these.
    Rows(Rows),
}

pub(crate) struct Inbox<'a> {
    hub: &'a Hub,
    requests: Sender<Request>,
    deliveries: Receiver<Delivery>,
    items: std::vec::IntoIter<Item>,
    rows: Option<Rows>,
    /// The time up to which there are deliveries, and that up to which there will be.
    until: Nanos,
    expected: Nanos,
}

impl<'a> Inbox<'a> {
    pub(super) fn new(
        hub: &'a Hub,
        requests: Sender<Request>,
        deliveries: Receiver<Delivery>,
    ) -> Self {
        Self {
            hub,
            requests,
            deliveries,
            items: Default::default(),
            rows: None,
            until: Nanos::ZERO,
            expected: Nanos::ZERO,
        }
    }

    /// Makes sure that the lanes will be read up to `time`, which has passed. Most programs never take one.
    pub(crate) fn expect(&mut self, time: Nanos) {
        self.expected = time;
        if self.hub.claims() == 0 {
            self.until = self.until.max(time);
        } else {
            self.ask(Request::Pass);
        }
    }

    /// After this, `next_before(Nanos::MAX)` gives all that is left.
    pub(crate) fn finish(&mut self) {
        self.expected = Nanos::MAX;
        self.ask(Request::Finish);
    }

    /// It waits only for what is expected.
    #[inline]
    pub(crate) fn next_before(&mut self, time: Nanos) -> Option<Next> {
        loop {
            if let Some(item) = self.items.as_slice().first() {
                return if item.time < time { self.items.next().map(Next::Item) } else { None };
            } else if let Some(rows) = self.rows.take() {
                return Some(Next::Rows(rows));
            } else if self.until >= time.min(self.expected) {
                return None;
            }
            let Delivery { until, items, rows, .. } = self.deliveries.recv().ok()?;
            (self.until, self.items, self.rows) =
                (until.max(self.until), items.into_iter(), Some(rows));
        }
    }

    pub(crate) fn thread_ended(&self, thread: Tid) {
        self.tell(Request::ThreadEnded(thread));
    }

    pub(crate) fn program_ended(&self, process: Pid, time: Nanos) {
        self.tell(Request::ProgramEnded(process, time));
    }

    fn tell(&self, request: Request) {
        if self.hub.claims() > 0 {
            let _ = self.requests.send(request);
        }
    }

    fn ask(&self, request: Request) {
        let _ = self.requests.send(request);
        self.hub.wake();
    }
}

impl Drop for Inbox<'_> {
    fn drop(&mut self) {
        self.finish();
    }
}
