//! Where the user is, what they have chosen, and what keys do to that.

use std::mem;

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::{
    listing::Listing,
    reading::{Content, Reading, Subject},
};
use crate::{JobId, Overview};

pub const TABS: [(&str, Place); 4] = [
    ("Jobs", Place::Jobs { queue: String::new() }),
    ("Nodes", Place::Nodes),
    ("Queues", Place::Queues),
    ("Attention", Place::Concerns),
];
/// In characters. It keeps a filter within what the cluster will search for.
const FILTER_LIMIT: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    /// Of every queue, if that is empty.
    Jobs {
        queue: String,
    },
    Nodes,
    Queues,
    Concerns,
    Job(JobId),
    Node(String),
}

/// One screen, as the user has set it.
pub struct Level {
    pub place: Place,
    pub filter: String,
    /// The column, or else the order is the cluster's.
    pub sort: Option<usize>,
    pub is_reversed: bool,
    /// The first row in sight.
    pub offset: usize,
    pub cursor: usize,
    /// The key of a row that the user has moved to, so that the cursor stays with it.
    chosen: Option<String>,
    content: Option<Content>,
}

pub struct View {
    pub tab: usize,
    pub level: Level,
    /// Those that Esc goes back to.
    pub behind: Vec<Level>,
    pub overview: Option<Overview>,
    /// Why the resource manager cannot be reached.
    pub away: Option<String>,
    pub with_finished: bool,
    pub is_typing: bool,
    pub shows_help: bool,
    /// How many rows were last in sight.
    pub page: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reaction {
    GoOn,
    Quit,
}

impl Level {
    fn at(place: Place) -> Self {
        let (filter, sort, is_reversed, offset, cursor, chosen, content) = Default::default();
        Self { place, filter, sort, is_reversed, offset, cursor, chosen, content }
    }

    fn go_to_top(&mut self) {
        (self.cursor, self.chosen) = (0, None);
    }
}

impl Default for View {
    fn default() -> Self {
        let [(_, first), ..] = TABS;
        let (tab, behind, overview, away, with_finished, is_typing, shows_help, page) = Default::default();
        Self {
            level: Level::at(first),
            tab,
            behind,
            overview,
            away,
            with_finished,
            is_typing,
            shows_help,
            page,
        }
    }
}

impl View {
    pub fn subject(&self) -> Subject {
        let Level { place, filter, .. } = &self.level;
        match place {
            Place::Jobs { queue } => Subject::jobs(filter, queue, self.with_finished),
            Place::Nodes => Subject::nodes(filter),
            Place::Queues => Subject::Queues,
            Place::Concerns => Subject::Concerns,
            Place::Job(job) => Subject::Job(*job),
            Place::Node(name) => Subject::Node(name.clone()),
        }
    }

    pub fn show(&mut self, reading: Reading) {
        match reading {
            Reading::Away(cause) => self.away = Some(cause),
            Reading::Fresh(fresh) => {
                let (overview, content) = *fresh;
                (self.overview, self.level.content, self.away) = (Some(overview), Some(content), None);
            }
        }
    }

    /// The rows as they are to be shown, with the cursor put on one. None before the first reading.
    pub fn listing(&mut self) -> Option<Listing> {
        let level = &mut self.level;
        let mut listing = Listing::of(self.overview.as_ref()?, level.content.as_ref()?);
        let rows = &mut listing.rows;
        // The cluster searches its jobs and nodes itself, since there may be more than were read.
        if !matches!(level.place, Place::Jobs { .. } | Place::Nodes) {
            rows.retain(|row| row.matches(&level.filter));
        }
        if let Some(column) = level.sort.filter(|&column| column < listing.header.len()) {
            rows.sort_by(|a, b| a.cells[column].compare(&b.cells[column]));
        }
        if level.is_reversed {
            rows.reverse();
        }
        let is_chosen =
            |at: &usize| rows.get(*at).is_some_and(|row| Some(row.key()) == level.chosen.as_deref());
        let chosen = [level.cursor].into_iter().chain(0..rows.len()).find(is_chosen);
        level.cursor = chosen.unwrap_or(level.cursor).min(rows.len().saturating_sub(1));
        Some(listing)
    }

    pub fn press(&mut self, key: KeyEvent) -> Reaction {
        let is_control = key.modifiers.contains(KeyModifiers::CONTROL);
        let page = self.page.max(1).cast_signed();
        match key.code {
            KeyCode::Char('c') if is_control => return Reaction::Quit,
            _ if mem::take(&mut self.shows_help) => {}
            KeyCode::Up => self.move_by(-1),
            KeyCode::Down => self.move_by(1),
            KeyCode::PageUp => self.move_by(-page),
            KeyCode::PageDown => self.move_by(page),
            KeyCode::Char(_) if is_control => {}
            code if self.is_typing => self.type_filter(code),
            KeyCode::Char('q') => return Reaction::Quit,
            KeyCode::Char('k') => self.move_by(-1),
            KeyCode::Char('j') => self.move_by(1),
            KeyCode::Char('g') | KeyCode::Home => self.level.go_to_top(),
            KeyCode::Char('G') | KeyCode::End => self.move_by(isize::MAX),
            KeyCode::Char(digit @ '1'..='4') => self.go_to_tab(digit as usize - '1' as usize),
            KeyCode::Tab | KeyCode::Right => self.go_to_tab(self.tab + 1),
            KeyCode::BackTab | KeyCode::Left => self.go_to_tab(self.tab + TABS.len() - 1),
            KeyCode::Char('/') => self.is_typing = true,
            KeyCode::Char('a') => self.with_finished ^= true,
            KeyCode::Char('s') => self.sort_by_next_column(),
            KeyCode::Char('r') => {
                self.level.is_reversed ^= true;
                self.level.go_to_top();
            }
            KeyCode::Char('?') => self.shows_help = true,
            KeyCode::Enter => self.open(),
            KeyCode::Esc | KeyCode::Backspace => self.go_back(),
            _ => {}
        }
        Reaction::GoOn
    }

    fn type_filter(&mut self, code: KeyCode) {
        let filter = &mut self.level.filter;
        match code {
            KeyCode::Char(c) if !c.is_control() && filter.chars().count() < FILTER_LIMIT => filter.push(c),
            KeyCode::Backspace => drop(filter.pop()),
            KeyCode::Esc => (*filter, self.is_typing) = Default::default(),
            KeyCode::Enter => return self.is_typing = false,
            _ => return,
        }
        self.level.go_to_top();
    }

    fn move_by(&mut self, rows: isize) {
        let Some(listing) = self.listing() else { return };
        let level = &mut self.level;
        level.cursor = level.cursor.saturating_add_signed(rows).min(listing.rows.len().saturating_sub(1));
        level.chosen = listing.rows.get(level.cursor).map(|row| row.key().to_owned());
    }

    fn go_to_tab(&mut self, tab: usize) {
        self.tab = tab % TABS.len();
        let left = mem::replace(&mut self.level, Level::at(TABS[self.tab].1.clone()));
        // Nothing is read again for a subject that stays the same.
        self.level.content = left.content.filter(|_| left.place == self.level.place);
        self.behind.clear();
    }

    /// After the last column comes the cluster's order again.
    fn sort_by_next_column(&mut self) {
        let Some(listing) = self.listing() else { return };
        let mut later = self.level.sort.map_or(0, |column| column + 1)..listing.header.len();
        self.level.sort = later.find(|&column| listing.shows(column));
        self.level.go_to_top();
    }

    fn open(&mut self) {
        self.move_by(0);
        let row = self.listing().and_then(|listing| listing.rows.into_iter().nth(self.level.cursor));
        if let Some(place) = row.and_then(|row| row.opens) {
            self.behind.push(mem::replace(&mut self.level, Level::at(place)));
        }
    }

    fn go_back(&mut self) {
        if mem::take(&mut self.level.filter).is_empty()
            && let Some(level) = self.behind.pop()
        {
            self.level = level;
        }
    }
}
