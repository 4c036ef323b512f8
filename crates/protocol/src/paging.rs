//! Keeping lists within gRPC's 4 MiB, however large their items are.

use prost::Message;

use crate::wire::PAGE;

/// A page of items of this size takes half of a message.
const ITEM_BYTES: usize = 2048;

/// How many of a page's [`PAGE`] places an item takes.
pub fn weight(item: &impl Message) -> usize {
    1 + item.encoded_len() / ITEM_BYTES
}

/// Takes items until they fill a page.
pub fn next_page<T: Message>(items: &mut impl Iterator<Item = T>) -> Vec<T> {
    let (mut page, mut taken) = (Vec::new(), 0);
    while taken < PAGE
        && let Some(item) = items.next()
    {
        taken += weight(&item);
        page.push(item);
    }
    page
}
