//! Lists a type page by page, giving each object once whatever goes wrong on the way.
//!
//! A page that breaks off is asked for again, and an expired token is replaced. Both can show an object a second
//! time, so the lister remembers a hash of each name that it has given out.

use std::collections::HashSet;

use bytes::Bytes;
use futures::{Stream, stream};
use sha2::{Digest, Sha256};

use super::{
    ApiError, Cluster, RawObject, ResourceType,
    list_page::{Envelope, Page, Part},
    query,
    request::{JSON, parse},
    retry::{Retries, timed},
};

const PAGE_ITEMS: usize = 500;
/// Until a page has shown how large the objects are.
const FIRST_PAGE_ITEMS: usize = 100;
/// Ark streams a page, but the API server holds all of it, so pages of large objects are made shorter.
const PAGE_BYTES: usize = 16 << 20;
/// Bounds the restarts against a server whose tokens always expire.
const MAX_EXPIRIES: u32 = 100;

#[derive(Clone, Debug, Default)]
pub(crate) struct ListOptions {
    pub label_selector: String,
    pub field_selector: String,
    /// Read the objects as they were at exactly this resource version.
    pub at_version: String,
}

impl ListOptions {
    pub fn labels(selector: &str) -> Self {
        Self { label_selector: selector.to_owned(), ..Self::default() }
    }
}

/// What a server has told of a collection. Aggregated APIs may tell nothing.
pub(crate) struct Probe {
    /// The present version of the store behind it.
    pub version: Option<u64>,
    /// How many objects it has.
    pub size: Option<u64>,
}

pub(crate) struct Lister {
    cluster: Cluster,
    of: ResourceType,
    namespace: String,
    options: ListOptions,
    limit: usize,
    token: String,
    page: Option<Page>,
    done: bool,
    seen: HashSet<[u8; 16]>,
    expiries: u32,
    version: String,
}

impl Cluster {
    /// Starts a list in one namespace, or with an empty one, across the cluster.
    pub fn list(&self, of: &ResourceType, namespace: &str, options: ListOptions) -> Lister {
        Lister {
            cluster: self.clone(),
            of: of.clone(),
            namespace: namespace.to_owned(),
            options,
            limit: FIRST_PAGE_ITEMS,
            token: String::new(),
            page: None,
            done: false,
            seen: HashSet::new(),
            expiries: 0,
            version: String::new(),
        }
    }

    /// Learns about a collection for the price of one object.
    pub async fn probe(&self, of: &ResourceType, namespace: &str) -> Result<Probe, ApiError> {
        let response = self.send(http::Method::GET, &(of.path(namespace, "") + "?limit=1"), JSON, "").await?;
        let Envelope { metadata: list, items } = parse(&response)?;
        let given = items.unwrap_or_default().len() as u64;
        let more = list.continue_.is_some_and(|token| !token.is_empty());
        Ok(Probe {
            version: list.resource_version.and_then(|version| version.parse().ok()),
            size: if more { list.remaining_item_count.map(|rest| rest.unsigned_abs() + given) } else { Some(given) },
        })
    }
}

impl Lister {
    /// The next objects, a few hundred kilobytes at a time, or `None` at the end.
    pub async fn next_page(&mut self) -> Result<Option<Vec<RawObject>>, ApiError> {
        let mut retries = Retries::new(self.cluster.retries);
        while !self.done {
            match self.advance().await {
                Ok(batch) if batch.is_empty() => {}
                Ok(batch) => return Ok(Some(batch)),
                Err(error) => {
                    self.page = None;
                    if !self.recover_version(&error) {
                        retries.wait(error).await?;
                    }
                }
            }
        }
        Ok(None)
    }

    pub fn pages(self) -> impl Stream<Item = Result<Vec<RawObject>, ApiError>> {
        stream::try_unfold(self, |mut list| async move { Ok(list.next_page().await?.map(|page| (page, list))) })
    }

    /// Whether every page so far was read at the resource version that was asked for.
    pub fn pinned(&self) -> bool {
        !self.options.at_version.is_empty() && self.options.at_version == self.version
    }

    /// Goes on at the present version if the server does not have the one in use.
    fn recover_version(&mut self, error: &ApiError) -> bool {
        // A type in another store has version numbers of its own, and an aggregated API may have none.
        let foreign = !self.options.at_version.is_empty()
            && (matches!(error.code, 400 | 422) || error.message.contains("Too large resource version"));
        if !(foreign || error.code == 410) || self.expiries == MAX_EXPIRIES {
            return false;
        }
        self.expiries += 1;
        self.options.at_version.clear();
        self.token = error.continue_token.clone().unwrap_or_default();
        true
    }

    /// Takes one step: opens a page, or takes its next objects, or closes it.
    async fn advance(&mut self) -> Result<Vec<RawObject>, ApiError> {
        let Some(page) = &mut self.page else {
            self.cluster.throttle.pace().await;
            let request = http::Request::get(self.url()).header(http::header::ACCEPT, JSON);
            self.page = Some(Page::read(self.of.clone(), timed(self.cluster.open(request, Bytes::new())).await?));
            return Ok(Vec::new());
        };
        match page.next().await? {
            Part::Objects(mut objects) => {
                objects.retain(|object| self.seen.insert(digest(object)));
                Ok(objects)
            }
            Part::End(list, object_bytes) => {
                if let Some(fit) = object_bytes.and_then(|bytes| PAGE_BYTES.checked_div(bytes)) {
                    self.limit = fit.clamp(10, PAGE_ITEMS);
                }
                self.version = list.resource_version.unwrap_or_default();
                self.token = list.continue_.unwrap_or_default();
                (self.page, self.done) = (None, self.token.is_empty());
                Ok(Vec::new())
            }
        }
    }

    fn url(&self) -> String {
        // A token carries its own version, and the server refuses both together.
        let version = if self.token.is_empty() { &*self.options.at_version } else { "" };
        self.of.path(&self.namespace, "")
            + &query(&[
                ("limit", &self.limit.to_string()),
                ("continue", &self.token),
                ("labelSelector", &self.options.label_selector),
                ("fieldSelector", &self.options.field_selector),
                ("resourceVersion", version),
                ("resourceVersionMatch", if version.is_empty() { "" } else { "Exact" }),
            ])
    }
}

fn digest(object: &RawObject) -> [u8; 16] {
    let digest = Sha256::new().chain_update(&object.namespace).chain_update("/").chain_update(&object.name).finalize();
    std::array::from_fn(|at| digest[at])
}
