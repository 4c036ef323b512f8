//! Cutting lists into pages, each of which holds the core only briefly.

use heddle_protocol::{paging::next_page, wire::PAGE};
use prost::Message;

/// The most items that one page looks at, so that a filter cannot hold up the core.
const SCAN_LIMIT: usize = 20 * PAGE;

/// Fills one page with the items that `show` accepts, and gives the item that the next page starts at.
pub fn page<I, T: Message>(
    items: impl Iterator<Item = I>,
    show: impl FnMut(&I) -> Option<T>,
) -> (Vec<T>, Option<I>) {
    page_of(0, items, show)
}

/// The same, with no more than `limit` items unless that is zero.
pub fn page_of<I, T: Message>(
    limit: u32,
    mut items: impl Iterator<Item = I>,
    mut show: impl FnMut(&I) -> Option<T>,
) -> (Vec<T>, Option<I>) {
    let limit = if limit == 0 { PAGE } else { limit as usize };
    let shown = next_page(&mut items.by_ref().take(SCAN_LIMIT).filter_map(|item| show(&item)).take(limit));
    (shown, items.next())
}
