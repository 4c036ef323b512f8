//! What one reader wants, how far it has got, and what it has yet to hear of.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use heddle_protocol::wire::NodeLogRequest;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::LogName;

/// Past this many logs, news is summed up, so a stalled reader takes bounded memory.
const NEWS_LIMIT: usize = 4096;

pub struct Subscription {
    request: NodeLogRequest,
    /// How much has been sent, by container and output.
    offsets: Mutex<BTreeMap<(u64, i32), u64>>,
    news: Mutex<News>,
    pub has_news: Notify,
}

#[derive(Default)]
pub struct News {
    pub grown: BTreeSet<LogName>,
    /// Any log may have grown.
    pub unlisted: bool,
    /// Logs that were deleted before they had been read, with their lengths.
    pub deleted: Vec<(LogName, u64)>,
    /// Other logs of the job have been deleted.
    pub some_deleted: bool,
}

impl Subscription {
    pub fn new(mut request: NodeLogRequest, some_deleted: bool) -> Self {
        let resume = mem::take(&mut request.resume).into_iter();
        let offsets = resume.map(|position| ((position.container, position.output), position.offset));
        let news = News { unlisted: true, some_deleted, ..News::default() };
        Self { request, offsets: Mutex::new(offsets.collect()), news: news.into(), has_news: Notify::new() }
    }

    pub fn wants(&self, name: LogName) -> bool {
        self.request.wants(name.task, name.container.0, name.output.into())
    }

    pub fn offset(&self, name: LogName) -> u64 {
        self.offsets.lock().get(&(name.container.0, name.output.into())).copied().unwrap_or(0)
    }

    pub fn has_begun(&self, name: LogName) -> bool {
        self.offsets.lock().contains_key(&(name.container.0, name.output.into()))
    }

    pub fn set_offset(&self, name: LogName, offset: u64) {
        self.offsets.lock().insert((name.container.0, name.output.into()), offset);
    }

    pub fn take_news(&self) -> News {
        mem::take(&mut self.news.lock())
    }

    pub fn tell_grown(&self, name: LogName) {
        if self.wants(name) {
            self.tell(|news| match news.grown.len() {
                NEWS_LIMIT => news.unlisted = true,
                _ => drop(news.grown.insert(name)),
            });
        }
    }

    pub fn tell_any_grown(&self) {
        self.tell(|news| news.unlisted = true);
    }

    pub fn tell_deleted(&self, name: LogName, length: u64) {
        if self.wants(name) && self.offset(name) < length {
            self.tell(|news| match news.deleted.len() {
                NEWS_LIMIT => news.some_deleted = true,
                _ => news.deleted.push((name, length)),
            });
        }
    }

    fn tell(&self, add: impl FnOnce(&mut News)) {
        add(&mut self.news.lock());
        self.has_news.notify_one();
    }
}
