//! The versions and locks in a MinIO bucket, read without Ark.

use jiff::{SignedDuration, Timestamp};
use regex::Regex;

use super::{Bucket, wait_until};

/// Gives the present second once it is over, so that what came before and what comes after have different times.
pub fn past_second() -> Timestamp {
    let second = Timestamp::now().as_second();
    wait_until("the next second", || Timestamp::now().as_second() > second);
    Timestamp::from_second(second).unwrap()
}

impl Bucket {
    /// The key and ID of each version and delete marker.
    pub fn versions(&self) -> Vec<(String, String)> {
        let listing = self.curl("GET", &format!("{}?versions=", self.name)).ok().stdout;
        let entry = Regex::new("<Key>([^<]+)</Key>.*?<VersionId>([^<]+)</VersionId>").unwrap();
        entry.captures_iter(&listing).map(|found| (found[1].to_owned(), found[2].to_owned())).collect()
    }

    /// Deletes for good every version that the store lets go of, governance locks included.
    pub fn destroy_versions(&self) {
        for (key, id) in self.versions() {
            let request = self.curl("DELETE", &format!("{}/{key}?versionId={id}", self.name));
            request.args(["-H", "x-amz-bypass-governance-retention: true"]).run();
        }
    }

    /// The mode and end of a file's lock.
    pub fn lock_of(&self, key: &str) -> Option<(String, Timestamp)> {
        let retention = self.curl("GET", &format!("{}/{key}?retention=", self.name)).run().stdout;
        let found =
            Regex::new("<Mode>(.+)</Mode><RetainUntilDate>(.+)</RetainUntilDate>").unwrap().captures(&retention)?;
        Some((found[1].to_owned(), found[2].parse().unwrap()))
    }

    /// Insists that every file but the markers has a lock in `mode`, with `hours` left and at most a tenth more.
    #[track_caller]
    pub fn assert_locked(&self, mode: &str, hours: i64) {
        let period = SignedDuration::from_hours(hours);
        for key in self.keys() {
            let markers = ["/damaged/", "/deleted/", "/restores/", "/check-", "/ark-latest/"];
            let is_marker = markers.iter().any(|part| key.contains(part));
            let lock = self.lock_of(&key);
            let fits = |(found, until): &(String, Timestamp)| {
                let left = until.duration_since(Timestamp::now());
                found == mode && left >= period && left <= period + period / 10 + SignedDuration::from_secs(1)
            };
            assert!(if is_marker { lock.is_none() } else { lock.as_ref().is_some_and(fits) }, "{key}: {lock:?}");
        }
    }
}
