//! Reads small ranges of packs through a cache of larger ones. Every call blocks.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use bytes::{Bytes, BytesMut};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::threads::lock;

/// Small files lie side by side in a pack, so one read of this size saves hundreds of requests.
const WINDOW: u64 = 1 << 20;
const WINDOWS_KEPT: usize = 16;
/// Ranges from this size up are worth a request of their own.
pub(crate) const LARGE_RANGE: u64 = 128 << 10;

/// What one more request is reckoned to cost, in bytes.
const REQUEST: u64 = 32 << 10;
const MAX_DEBT: u64 = WINDOW * WINDOWS_KEPT as u64;

pub(crate) struct Windows {
    objects: Arc<dyn ObjectStore>,
    runtime: Handle,
    stop: CancellationToken,
    /// Those that were used last, each with its pack and its start.
    kept: Mutex<VecDeque<(Path, u64, Window)>>,
    /// How much more the windows have cost than a request for each range would have. Without a limit on it, files that
    /// are scattered over the packs would each cost a whole window.
    debt: Mutex<u64>,
}

/// Locked while it is fetched, so that threads which want one window share one request.
type Window = Arc<Mutex<Content>>;

#[derive(Default)]
enum Content {
    #[default]
    Absent,
    /// It is read ahead. That reports no failure: whoever needs the window then asks again.
    Coming(AbortOnDropHandle<Option<Bytes>>),
    Here(Bytes),
}

impl Windows {
    pub fn new(objects: Arc<dyn ObjectStore>, stop: CancellationToken) -> Self {
        Self { objects, runtime: Handle::current(), stop, kept: Mutex::default(), debt: Mutex::default() }
    }

    /// The result is shorter than `length` if the pack ends first. `fetch` takes a start and a length.
    pub fn read(
        &self,
        pack: &Path,
        start: u64,
        length: u64,
        fetch: impl Fn(u64, u64) -> Result<Bytes>,
    ) -> Result<Bytes> {
        self.change_debt(|debt| debt.saturating_sub(length + REQUEST));
        let mut out = BytesMut::new();
        for at in (start - start % WINDOW..start + length).step_by(WINDOW as usize) {
            let Some(window) = self.window(pack, at) else { return fetch(start, length) };
            let mut content = lock(&window);
            let (bytes, is_new) = match std::mem::take(&mut *content) {
                Content::Here(bytes) => (bytes, false),
                Content::Coming(read) => {
                    (self.runtime.block_on(read).ok().flatten().map_or_else(|| fetch(at, WINDOW), Ok)?, true)
                }
                Content::Absent => (fetch(at, WINDOW)?, true),
            };
            *content = Content::Here(bytes.clone());
            if is_new && bytes.len() as u64 == WINDOW && self.follows_another(pack, at) {
                self.read_ahead(pack, at + WINDOW..at + 2 * WINDOW);
            }
            let to = bytes.len().min((start + length - at) as usize);
            out.extend_from_slice(bytes.get(start.saturating_sub(at) as usize..to).unwrap_or_default());
        }
        Ok(out.freeze())
    }

    fn follows_another(&self, pack: &Path, start: u64) -> bool {
        lock(&self.kept).iter().any(|(other, at, _)| *at + WINDOW == start && other == pack)
    }

    /// Trees and small files are mostly read in the order in which they were written, and by then their window is here.
    fn read_ahead(&self, pack: &Path, range: Range<u64>) {
        if let Some(window) = self.window(pack, range.start)
            && let Ok(mut content) = window.try_lock()
            && matches!(*content, Content::Absent)
        {
            let (objects, stop, pack) = (self.objects.clone(), self.stop.clone(), pack.clone());
            let read = async move { stop.run_until_cancelled(objects.get_range(&pack, range)).await?.ok() };
            *content = Content::Coming(AbortOnDropHandle::new(self.runtime.spawn(read)));
        }
    }

    /// `None` if it is not kept, and another would cost too much.
    fn window(&self, pack: &Path, start: u64) -> Option<Window> {
        let mut windows = lock(&self.kept);
        let known = windows.iter().position(|(other, at, _)| *at == start && other == pack);
        let window = match known.and_then(|at| windows.remove(at)) {
            Some((.., window)) => window,
            None if *lock(&self.debt) >= MAX_DEBT => return None,
            None => {
                self.change_debt(|debt| debt + WINDOW);
                Window::default()
            }
        };
        windows.push_front((pack.clone(), start, window.clone()));
        windows.truncate(WINDOWS_KEPT);
        Some(window)
    }

    fn change_debt(&self, change: impl FnOnce(u64) -> u64) {
        let mut debt = lock(&self.debt);
        *debt = change(*debt);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use object_store::memory::InMemory;
    use tokio::runtime::Runtime;

    use super::*;

    const FILE: u64 = 4000;
    const FILES: u64 = 20_000;

    /// Reads every file of a pack, `step` files apart. Gives the requests and the bytes that the reader had to ask for.
    fn cost(step: u64, can_read_ahead: bool) -> (u64, u64) {
        let pack = Bytes::from(Vec::from_iter(0..=250).repeat((FILES * FILE + WINDOW) as usize / 251));
        let (runtime, objects, path) = (Runtime::new().unwrap(), Arc::new(InMemory::new()), Path::from("pack"));
        if can_read_ahead {
            runtime.block_on(objects.put(&path, pack.clone().into())).unwrap();
        }
        let (windows, cost) =
            (runtime.block_on(async { Windows::new(objects, Default::default()) }), Cell::new((0, 0)));
        let range = |start: u64, length: u64| pack.slice(start as usize..(start + length) as usize);
        let fetch = |start, length| {
            cost.update(|(requests, bytes)| (requests + 1, bytes + length));
            Ok(range(start, length))
        };
        for start in (0..FILES).map(|number| number * step % FILES * FILE) {
            assert!(windows.read(&path, start, FILE, fetch).unwrap() == range(start, FILE));
        }
        cost.get()
    }

    #[test]
    fn neighbours_share_a_request_and_scattered_ranges_do_not_each_cost_a_window() {
        assert_eq!(cost(1, false).0, (FILES * FILE).div_ceil(WINDOW));
        assert!(cost(7919, false).1 <= MAX_DEBT + WINDOW + FILES * (2 * FILE + REQUEST));
    }

    #[test]
    fn a_reader_that_goes_in_order_asks_only_for_its_first_two_windows() {
        assert_eq!(cost(1, true), (2, 2 * WINDOW));
    }
}
