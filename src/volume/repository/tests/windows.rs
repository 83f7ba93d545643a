//! What reading small ranges of a pack costs.

use std::ops::Range;
use std::sync::Mutex;

use bytes::Bytes;

use super::watched::{Request, Watched};
use super::*;
use crate::volume::repository::windows::{MAX_DEBT, REQUEST, WINDOW, Windows};

const FILE: u64 = 4000;
const FILES: u64 = 20_000;

/// Reads these files of a pack. Gives the ranges that the store was asked for.
async fn requests(files: impl Iterator<Item = u64>) -> Vec<Range<u64>> {
    let pack = Bytes::from(Vec::from_iter(0..=250).repeat((FILES * FILE).div_ceil(251) as usize));
    let (asked, path) = (Arc::new(Mutex::new(Vec::new())), Path::from("pack"));
    let noted = asked.clone();
    let objects = Watched::new(move |request| {
        if let Request::Get(range) = request {
            noted.lock().unwrap().push(range);
        }
    });
    objects.put(&path, pack.clone().into()).await.unwrap();
    let windows = Windows::new(objects);
    for start in files.map(|number| number * FILE) {
        let read = windows.read(&path, start..start + FILE).await.unwrap();
        assert!(read == pack[start as usize..][..FILE as usize]);
        // The runtime has one thread, which reads ahead now.
        tokio::task::yield_now().await;
    }
    asked.lock().unwrap().clone()
}

#[tokio::test]
async fn neighbours_share_a_request() {
    assert_eq!(requests(0..FILES).await.len() as u64, (FILES * FILE).div_ceil(WINDOW));
}

#[tokio::test]
async fn scattered_ranges_do_not_each_cost_a_window() {
    let asked = requests((0..FILES).map(|number| number * 7919 % FILES)).await;
    let bytes: u64 = asked.iter().map(|range| range.end - range.start).sum();
    assert!(bytes <= MAX_DEBT + WINDOW + FILES * (2 * FILE + REQUEST), "{bytes}");
}

#[tokio::test]
async fn a_reader_that_goes_on_to_the_next_window_gets_the_one_after_it_too() {
    let starts = async |files| Vec::from_iter(requests(0..files).await.iter().map(|range| range.start / WINDOW));
    assert_eq!(starts(WINDOW / FILE).await, [0]);
    assert_eq!(starts(WINDOW / FILE + 1).await, [0, 1, 2]);
    assert_eq!(starts(70 * WINDOW / FILE + 1).await, Vec::from_iter(0..=71));
}

#[tokio::test]
async fn a_window_that_could_not_be_read_ahead_is_asked_for_again() {
    let (objects, path, pack) = (Arc::new(InMemory::new()), Path::from("pack"), vec![7; 3 * WINDOW as usize]);
    objects.put(&path, pack.clone().into()).await.unwrap();
    let windows = Windows::new(objects.clone());
    windows.read(&path, WINDOW - 1..WINDOW + 1).await.unwrap();
    objects.delete(&path).await.unwrap();
    // The runtime has one thread, which now fails to read ahead.
    tokio::task::yield_now().await;
    assert!(windows.read(&path, 2 * WINDOW..2 * WINDOW + 1).await.is_err());
    objects.put(&path, pack.into()).await.unwrap();
    assert_eq!(windows.read(&path, 2 * WINDOW..2 * WINDOW + 1).await.unwrap(), [7].as_slice());
}
