//! Reads small ranges of packs through a cache of larger ones. Every call blocks.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use bytes::{Bytes, BytesMut};

use crate::threads::lock;

/// Small files lie side by side in a pack, so one read of this size saves hundreds of requests.
const WINDOW: u64 = 1 << 20;
const WINDOWS_KEPT: usize = 16;
/// Ranges from this size up are worth a request of their own.
pub(crate) const LARGE_RANGE: u64 = 128 << 10;

/// What one more request is reckoned to cost, in bytes.
const REQUEST: u64 = 32 << 10;
const MAX_DEBT: u64 = WINDOW * WINDOWS_KEPT as u64;

#[derive(Default)]
pub(crate) struct Windows<Pack> {
    /// Those that were used last, each with its pack and its start.
    kept: Mutex<VecDeque<(Pack, u64, Window)>>,
    /// How much more the windows have cost than a request for each range would have. Without a limit on it, files that
    /// are scattered over the packs would each cost a whole window.
    debt: Mutex<u64>,
}

/// Locked while it is fetched, so that threads which want one window share one request.
type Window = Arc<Mutex<Option<Bytes>>>;

impl<Pack: Clone + PartialEq> Windows<Pack> {
    /// The result is shorter than `length` if the pack ends first. `fetch` takes a start and a length.
    pub fn read(
        &self,
        pack: &Pack,
        start: u64,
        length: u64,
        fetch: impl Fn(u64, u64) -> Result<Bytes>,
    ) -> Result<Bytes> {
        self.change_debt(|debt| debt.saturating_sub(length + REQUEST));
        let mut out = BytesMut::new();
        for at in (start - start % WINDOW..start + length).step_by(WINDOW as usize) {
            let Some(window) = self.window(pack, at) else { return fetch(start, length) };
            let mut held = lock(&window);
            let bytes = held.take().map_or_else(|| fetch(at, WINDOW), Ok)?;
            let bytes = held.insert(bytes);
            let to = bytes.len().min((start + length - at) as usize);
            out.extend_from_slice(bytes.get(start.saturating_sub(at) as usize..to).unwrap_or_default());
        }
        Ok(out.freeze())
    }

    /// `None` if it is not kept, and another would cost too much.
    fn window(&self, pack: &Pack, start: u64) -> Option<Window> {
        let mut windows = lock(&self.kept);
        let known = windows.iter().position(|(other, at, _)| other == pack && *at == start);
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

    use super::*;

    const FILE: u64 = 4000;
    const FILES: u64 = 20_000;

    /// The requests and the bytes that it takes to read every file of a pack, `step` files apart.
    fn cost(step: u64) -> (u64, u64) {
        let pack = Bytes::from(Vec::from_iter(0..=250).repeat((FILES * FILE + WINDOW) as usize / 251));
        let (windows, cost) = (Windows::default(), Cell::new((0, 0)));
        let range = |start: u64, length: u64| pack.slice(start as usize..(start + length) as usize);
        let fetch = |start, length| {
            cost.update(|(requests, bytes)| (requests + 1, bytes + length));
            Ok(range(start, length))
        };
        for start in (0..FILES).map(|number| number * step % FILES * FILE) {
            assert!(windows.read(&(), start, FILE, fetch).unwrap() == range(start, FILE));
        }
        cost.get()
    }

    #[test]
    fn neighbours_share_a_request_and_scattered_ranges_do_not_each_cost_a_window() {
        assert_eq!(cost(1).0, (FILES * FILE).div_ceil(WINDOW));
        assert!(cost(7919).1 <= MAX_DEBT + WINDOW + FILES * (2 * FILE + REQUEST));
    }
}
