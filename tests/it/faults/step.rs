//! The kinds of request that a run makes. A fault is aimed at a kind, so that the one commit is hit as often as the
//! many lists.

use bytes::Bytes;
use http::{Method, Request};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Api,
    Store,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Discover,
    ReadOwnObject,
    Watch,
    WriteStatus,
    AnnounceCommit,
    WriteFinalStatus,
    Get,
    List,
    NextPage,
    Create,
    Patch,
    Exec,
    ListFiles,
    Download,
    DownloadVolumeData,
    Upload,
    UploadVolumeData,
    StartUpload,
    UploadPart,
    FinishUpload,
    UploadIfAbsent,
    Remove,
}

impl Step {
    pub fn of(side: Side, request: &Request<Bytes>) -> Self {
        match side {
            Side::Api => Self::of_api(request),
            Side::Store => Self::of_store(request),
        }
    }

    pub fn side(self) -> Side {
        if self < Self::ListFiles { Side::Api } else { Side::Store }
    }

    pub fn takes_space(self) -> bool {
        (Self::Upload..=Self::UploadIfAbsent).contains(&self)
    }

    fn of_api(request: &Request<Bytes>) -> Self {
        let path = request.uri().path();
        let own = path.starts_with("/apis/ark.heptio.com/");
        let has = |name| parameter(request, name).is_some_and(|value| !value.is_empty());
        let says = |text| String::from_utf8_lossy(request.body()).contains(text);
        match *request.method() {
            _ if path.ends_with("/exec") => Self::Exec,
            Method::GET if has("watch") => Self::Watch,
            Method::GET if path.matches('/').count() <= 2 + usize::from(path.starts_with("/apis")) => Self::Discover,
            Method::GET if own => Self::ReadOwnObject,
            Method::GET if has("continue") => Self::NextPage,
            Method::GET if has("limit") => Self::List,
            Method::GET => Self::Get,
            _ if own && says("\"completionTimestamp\":\"") => Self::WriteFinalStatus,
            _ if own && says("\"Committing\"") => Self::AnnounceCommit,
            _ if own => Self::WriteStatus,
            Method::POST => Self::Create,
            _ => Self::Patch,
        }
    }

    fn of_store(request: &Request<Bytes>) -> Self {
        let has = |name| parameter(request, name).is_some();
        // Azure names its operations in this parameter, and Google escapes the slashes of a key.
        let is = |operation: &str| parameter(request, "comp").is_some_and(|it| it == operation);
        let within = |folder| request.uri().path().replace("%2F", "/").contains(folder);
        let if_absent =
            ["if-none-match", "x-goog-if-generation-match"].iter().any(|it| request.headers().contains_key(*it));
        let is_volume_data = within("/restic/") && ["/data/", "/index/", "/snapshots/"].into_iter().any(within);
        match *request.method() {
            Method::GET if has("list-type") || is("list") => Self::ListFiles,
            Method::GET if is_volume_data => Self::DownloadVolumeData,
            Method::PUT if is_volume_data => Self::UploadVolumeData,
            Method::GET | Method::HEAD => Self::Download,
            Method::POST if has("uploads") => Self::StartUpload,
            Method::POST if has("uploadId") => Self::FinishUpload,
            Method::PUT if is("blocklist") => Self::FinishUpload,
            Method::PUT if has("uploadId") || is("block") => Self::UploadPart,
            Method::PUT if if_absent => Self::UploadIfAbsent,
            Method::PUT => Self::Upload,
            _ => Self::Remove,
        }
    }
}

pub fn parameter(request: &Request<Bytes>, name: &str) -> Option<String> {
    let mut pairs = url::form_urlencoded::parse(request.uri().query()?.as_bytes());
    pairs.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}
