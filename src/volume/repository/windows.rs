//! Reads small ranges of packs through a cache of larger ones.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use bytes::{Bytes, BytesMut};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, Result};
use tokio::sync::OnceCell;

use crate::threads::lock;

/// Small files lie side by side in a pack, so one read of this size saves hundreds of requests.
pub(super) const WINDOW: u64 = 1 << 20;
const WINDOWS_KEPT: usize = 16;
/// Ranges from this size up are worth a request of their own.
pub(crate) const LARGE_RANGE: u64 = 128 << 10;

/// What one more request is reckoned to cost, in bytes.
pub(super) const REQUEST: u64 = 32 << 10;
pub(super) const MAX_DEBT: u64 = WINDOW * WINDOWS_KEPT as u64;

pub(crate) struct Windows {
    objects: Arc<dyn ObjectStore>,
    /// Those that were used last.
    kept: Mutex<VecDeque<Arc<Window>>>,
    /// How much more the windows have cost than a request for each range would have. Without a limit on it, files that
    /// are scattered over the packs would each cost a whole window.
    debt: Mutex<u64>,
}

struct Window {
    pack: Path,
    start: u64,
    /// Threads that want one window share one request.
    content: OnceCell<Bytes>,
    is_used: AtomicBool,
}

impl Window {
    async fn content(&self, objects: &dyn ObjectStore) -> Result<&Bytes> {
        self.content.get_or_try_init(|| objects.get_range(&self.pack, self.start..self.start + WINDOW)).await
    }
}

impl Windows {
    pub fn new(objects: Arc<dyn ObjectStore>) -> Self {
        Self { objects, kept: Mutex::default(), debt: Mutex::default() }
    }

    /// The result is shorter than `range` if the pack ends first.
    pub async fn read(&self, pack: &Path, range: Range<u64>) -> Result<Bytes> {
        let Range { start, end } = range;
        self.change_debt(|debt| debt.saturating_sub(end - start + REQUEST));
        let mut out = BytesMut::new();
        for at in (start - start % WINDOW..end).step_by(WINDOW as usize) {
            let Some(window) = self.window(pack, at) else { return self.objects.get_range(pack, range).await };
            let bytes = window.content(self.objects.as_ref()).await?;
            let is_new = !window.is_used.swap(true, Ordering::Relaxed);
            if is_new && bytes.len() as u64 == WINDOW && self.follows_another(pack, at) {
                self.read_ahead(pack, at + WINDOW);
            }
            let to = bytes.len().min((end - at) as usize);
            out.extend_from_slice(bytes.get(start.saturating_sub(at) as usize..to).unwrap_or_default());
        }
        Ok(out.freeze())
    }

    fn follows_another(&self, pack: &Path, start: u64) -> bool {
        lock(&self.kept).iter().any(|other| other.start + WINDOW == start && other.pack == *pack)
    }

    /// Trees and small files are mostly read in the order in which they were written, and by then their window is here.
    /// A failure is not reported: whoever needs the window then asks again.
    fn read_ahead(&self, pack: &Path, start: u64) {
        if let Some(window) = self.window(pack, start) {
            let objects = self.objects.clone();
            tokio::spawn(async move { window.content(objects.as_ref()).await.is_ok() });
        }
    }

    /// `None` if it is not kept, and another would cost too much.
    fn window(&self, pack: &Path, start: u64) -> Option<Arc<Window>> {
        let mut windows = lock(&self.kept);
        let known = windows.iter().position(|other| other.start == start && other.pack == *pack);
        let window = match known.and_then(|at| windows.remove(at)) {
            Some(window) => window,
            None if *lock(&self.debt) >= MAX_DEBT => return None,
            None => {
                self.change_debt(|debt| debt + WINDOW);
                Arc::new(Window { pack: pack.clone(), start, content: OnceCell::new(), is_used: false.into() })
            }
        };
        windows.push_front(window.clone());
        windows.truncate(WINDOWS_KEPT);
        Some(window)
    }

    fn change_debt(&self, change: impl FnOnce(u64) -> u64) {
        let mut debt = lock(&self.debt);
        *debt = change(*debt);
    }
}
