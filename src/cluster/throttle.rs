//! How hard Ark presses the API server.
//!
//! The number of writes in flight rises while responses stay near the fastest seen, and falls when they slow down or
//! the server gives 429. Distance alone therefore raises it: a far server is no slower for having more to do.
//! On top of that, the operator can cap the rate of all requests.

use std::{
    sync::{Mutex, MutexGuard},
    time::Duration,
};

use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::Instant,
};

use crate::threads::lock;

/// The most writes that are ever in flight, and so the most that a caller need offer at once.
pub(crate) const MAX_WRITES: usize = 128;
const FIRST_WRITES: usize = 16;
/// Latency alone never goes below this, since a slow webhook would otherwise make a restore serial.
const CALM_WRITES: usize = 8;
/// With less queueing than this the server has room to spare, and with twice as much others start to feel it.
const QUEUEING: Duration = Duration::from_millis(40);

/// The limit, and the responses that will decide the next one.
#[derive(Debug)]
struct Window {
    limit: usize,
    fastest: Duration,
    responses: Vec<Duration>,
    overloaded: bool,
}

impl Window {
    /// Decides once for each full round of responses, so that a change is felt before the next is made.
    fn observe(&mut self, latency: Duration, overloaded: bool) {
        self.overloaded |= overloaded;
        self.responses.push(latency);
        if !overloaded {
            self.fastest = self.fastest.min(latency);
        }
        if self.responses.len() < self.limit {
            return;
        }
        self.responses.sort();
        let queueing = self.responses[self.responses.len() / 2].saturating_sub(self.fastest);
        let step = self.limit.div_ceil(8);
        if std::mem::take(&mut self.overloaded) {
            self.limit = self.limit.div_ceil(2);
        } else if queueing > QUEUEING * 2 && self.limit > CALM_WRITES {
            self.limit = (self.limit - step).max(CALM_WRITES);
        } else if queueing < QUEUEING || self.limit < CALM_WRITES {
            self.limit = (self.limit + step).min(MAX_WRITES);
        }
        self.responses.clear();
    }
}

struct State {
    window: Window,
    /// Permits that exist. It trails a falling limit, as permits in use cannot be taken back.
    permits: usize,
    /// When the next request would go if none had been allowed to go early.
    next_request: Instant,
}

pub(super) struct Throttle {
    state: Mutex<State>,
    writes: Semaphore,
    /// The time between requests, and how far ahead of it a burst may run.
    rate: Option<(Duration, Duration)>,
}

/// One write in flight.
pub(super) struct Write<'a> {
    throttle: &'a Throttle,
    permit: SemaphorePermit<'a>,
}

impl Throttle {
    /// A `qps` of 0 sets no cap.
    pub fn new(qps: u32, burst: u32) -> Self {
        let window = Window { limit: FIRST_WRITES, fastest: Duration::MAX, responses: Vec::new(), overloaded: false };
        Self {
            state: Mutex::new(State { window, permits: FIRST_WRITES, next_request: Instant::now() }),
            writes: Semaphore::new(FIRST_WRITES),
            rate: Duration::from_secs(1).checked_div(qps).map(|gap| (gap, gap * burst.saturating_sub(1))),
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Waits until the rate allows another request.
    pub async fn pace(&self) {
        if let Some(wait) = self.reserve(Instant::now()).filter(|wait| !wait.is_zero()) {
            tokio::time::sleep(wait).await;
        }
    }

    fn reserve(&self, now: Instant) -> Option<Duration> {
        let (gap, burst) = self.rate?;
        let mut state = self.lock();
        let due = state.next_request.max(now);
        state.next_request = due + gap;
        Some((due - now).saturating_sub(burst))
    }

    pub async fn begin_write(&self) -> Option<Write<'_>> {
        Some(Write { throttle: self, permit: self.writes.acquire().await.ok()? })
    }
}

impl Write<'_> {
    pub fn end(self, latency: Duration, overloaded: bool) {
        let mut state = self.throttle.lock();
        state.window.observe(latency, overloaded);
        if state.permits > state.window.limit {
            state.permits -= 1;
            self.permit.forget();
        } else {
            self.throttle.writes.add_permits(state.window.limit - state.permits);
            state.permits = state.window.limit;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The limit that settles against a server, given as the response to each number of writes in flight.
    fn settled(server: impl Fn(usize) -> (u64, bool)) -> usize {
        let mut window = Throttle::new(0, 0).state.into_inner().unwrap().window;
        window.observe(Duration::from_millis(server(1).0), false);
        for _ in 0..10_000 {
            let (milliseconds, overloaded) = server(window.limit);
            window.observe(Duration::from_millis(milliseconds), overloaded);
        }
        window.limit
    }

    #[test]
    fn writes_rise_with_distance_and_fall_with_load() {
        assert_eq!(settled(|_| (200, false)), MAX_WRITES);
        let busy = settled(|writes| (2 * writes as u64, false));
        assert!((20..=42).contains(&busy), "{busy}");
        assert_eq!(settled(|writes| (100 * writes as u64, false)), CALM_WRITES);
        assert!(settled(|writes| (1, writes > 3)) <= 4);
    }

    #[test]
    fn a_burst_goes_at_once_and_the_rest_at_the_rate() {
        let throttle = Throttle::new(10, 3);
        let now = Instant::now();
        let waits = [(); 5].map(|()| throttle.reserve(now).unwrap().as_millis());
        assert_eq!(waits, [0, 0, 0, 100, 200]);
        assert_eq!(Throttle::new(0, 3).reserve(now), None);
    }
}
