//! What the manual shows.

use std::fs;

use crate::repository;

/// The fenced blocks in one language of a page such as `docs/drains.md`.
pub fn blocks_in(page: &str, language: &str) -> Vec<String> {
    let (text, fence) = (fs::read_to_string(repository().join(page)).unwrap(), format!("```{language}\n"));
    text.split(&fence).skip(1).map(|rest| rest.split("```").next().unwrap().to_owned()).collect()
}
