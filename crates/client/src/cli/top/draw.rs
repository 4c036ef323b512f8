//! Laying out the screen. In a small terminal, the rows are the last to go.

use ratatui::{
    Frame,
    layout::{
        Constraint::{Fill, Length},
        Layout, Rect,
    },
    style::{Style, Stylize},
    text::{Line, Span},
    widgets::{Block, BorderType, Clear, LineGauge, Padding, Paragraph, Row, Table, TableState, Wrap},
};
use unicode_width::UnicodeWidthStr;

use super::{
    listing::{Listing, colour_of_load},
    summary,
    view::{Level, Place, TABS, View},
};
use crate::{Overview, cli::tables::text as one_line};

/// The least height at which the summary is shown, and the least width at which its meters are.
const SUMMARY_HEIGHT: u16 = 12;
const METERS_WIDTH: u16 = 72;
/// No column but the last is wider.
const COLUMN_LIMIT: usize = 32;

const HELP: [(&str, &str); 11] = [
    ("1-4 Tab ← →", "Jobs, nodes, queues, or what needs attention"),
    ("↑ ↓ j k", "Choose a row"),
    ("PgUp PgDn g G", "A page on, or the first row or the last"),
    ("Enter", "A job's tasks, a node's containers, a queue's jobs"),
    ("Esc", "Clear the filter, or go back"),
    ("/", "Filter, by words in any case"),
    ("s", "Sort by the next column"),
    ("r", "Reverse the order"),
    ("a", "Finished jobs too"),
    ("?", "This help"),
    ("q Ctrl-C", "Quit"),
];

pub fn draw(frame: &mut Frame<'_>, view: &mut View, address: &str) {
    let height = frame.area().height;
    let overview = view.overview.as_ref().filter(|_| height >= SUMMARY_HEIGHT);
    let concerns = overview.filter(|_| view.level.place != Place::Concerns).map_or(0, |it| it.concerns.len());
    let concerns = concerns.min(usize::from(height / 8)) as u16;
    let heights = [Length(1), Length(overview.map_or(0, |_| 3)), Length(concerns), Fill(1), Length(1)];
    let [top, sums, attention, body, bottom] = Layout::vertical(heights).areas(frame.area());

    frame.render_widget(title(view, address), top);
    if let Some(overview) = overview {
        draw_summary(frame, overview, sums);
        frame.render_widget(
            Paragraph::new(Vec::from_iter(overview.concerns.iter().map(summary::concern))),
            attention,
        );
    }
    draw_body(frame, view, body);
    frame.render_widget(keys(view), bottom);
    if view.shows_help {
        draw_help(frame);
    }
}

fn title(view: &View, address: &str) -> Line<'static> {
    if let Some(cause) = &view.away {
        let text = format!(" The resource manager is away, and this may be out of date: {cause} ");
        return one_line(&text).red().bold().reversed().into();
    }
    let concerns = view.overview.iter().flat_map(|it| &it.concerns).map(|it| 1 + it.more).sum::<u32>();
    let mut line = Line::from("Heddle ".bold());
    for (at, (name, place)) in TABS.iter().enumerate() {
        let tab = match place {
            Place::Concerns if concerns > 0 => format!(" {} {name} ({concerns}) ", at + 1),
            _ => format!(" {} {name} ", at + 1),
        };
        line.push_span(if at == view.tab { tab.bold().reversed() } else { tab.into() });
    }
    line.push_span(format!("  {}", one_line(address)).dim());
    line
}

fn draw_summary(frame: &mut Frame<'_>, overview: &Overview, area: Rect) {
    let meters = if area.width >= METERS_WIDTH { area.width * 9 / 20 } else { 0 };
    let [left, right] = Layout::horizontal([Length(meters), Fill(1)]).areas(area);
    let widest = summary::meters(overview).map(|meter| meter.label.len()).max().unwrap_or(0);
    for (meter, row) in summary::meters(overview).zip(left.rows()) {
        let label =
            Line::from(vec![format!("{:<7}", meter.name).bold(), format!("{:>widest$}", meter.label).into()]);
        let gauge =
            LineGauge::default().ratio(meter.ratio).label(label).filled_symbol("■").unfilled_symbol("·");
        let gauge = gauge.filled_style(colour_of_load(meter.ratio)).unfilled_style(Style::new().dim());
        frame.render_widget(gauge, Rect { width: row.width.saturating_sub(2), ..row });
    }
    frame.render_widget(Paragraph::new(summary::counts(overview).to_vec()), right);
}

fn draw_body(frame: &mut Frame<'_>, view: &mut View, area: Rect) {
    let listing = view.listing();
    let block = match area.height {
        ..5 => Block::new(),
        _ => border().title(heading(view, listing.as_ref())),
    };
    let inside = block.inner(area);
    frame.render_widget(block, area);
    let Some(listing) = listing else { return frame.render_widget("Reading…".dim(), inside) };

    let wrapped = listing.preface.iter().map(|line| line.width().div_ceil(inside.width.max(1).into()));
    let height = wrapped.sum::<usize>() + usize::from(!listing.preface.is_empty());
    let height = height.min(usize::from(inside.height / 2)) as u16;
    let [above, rows] = Layout::vertical([Length(height), Fill(1)]).areas(inside);
    frame.render_widget(Paragraph::new(listing.preface.clone()).wrap(Wrap { trim: true }), above);
    view.page = rows.height.saturating_sub(1).into();
    if !listing.rows.is_empty() {
        draw_rows(frame, &mut view.level, &listing, rows);
    } else if !listing.header.is_empty() {
        frame.render_widget(nothing(view, &listing).dim(), rows);
    }
}

/// "Queues › a.b: 3 jobs, active, /web".
fn heading(view: &View, listing: Option<&Listing>) -> Line<'static> {
    let levels = view.behind.iter().chain([&view.level]).skip(1).map(|level| match &level.place {
        Place::Jobs { queue: name } | Place::Node(name) => name.clone(),
        Place::Job(job) => job.to_string(),
        Place::Nodes | Place::Queues | Place::Concerns => String::new(),
    });
    let path = levels.fold(TABS[view.tab].0.to_owned(), |path, level| format!("{path} › {level}"));
    let count = listing.filter(|it| !it.rows.is_empty()).map(|it| {
        format!("{} of {}{}", view.level.cursor + 1, it.rows.len(), if it.is_partial { "+" } else { "" })
    });
    let which = matches!(view.level.place, Place::Jobs { .. })
        .then(|| if view.with_finished { "all" } else { "active" }.to_owned());
    let filter = (!view.level.filter.is_empty()).then(|| format!("/{}", view.level.filter));
    let facts = [which, filter, count].into_iter().flatten().map(|fact| format!("· {fact} "));
    Line::from(vec![format!(" {} ", one_line(&path)).bold(), String::from_iter(facts).into()]).not_dim()
}

fn nothing(view: &View, listing: &Listing) -> String {
    match view.level.place {
        _ if !view.level.filter.is_empty() => format!("No {} match. Esc clears the filter.", listing.noun),
        Place::Jobs { .. } if !view.with_finished => "No job is active. `a` shows finished ones too.".into(),
        Place::Concerns => "Nothing needs attention.".into(),
        _ => format!("There are no {}.", listing.noun),
    }
}

fn draw_rows(frame: &mut Frame<'_>, level: &mut Level, listing: &Listing, area: Rect) {
    let name = |column| match (level.sort == Some(column), level.is_reversed) {
        (false, _) => listing.header[column].to_owned(),
        (true, false) => format!("{}↓", listing.header[column]),
        (true, true) => format!("{}↑", listing.header[column]),
    };
    // Columns that do not fit are left out from the right, and the last has whatever is left.
    let (mut columns, mut room) = (Vec::new(), usize::from(area.width));
    for column in (0..listing.header.len()).filter(|&column| listing.shows(column)) {
        let widest = listing.rows.iter().map(|row| row.cells[column].text.width()).max().unwrap_or(0);
        let limit = if column + 1 == listing.header.len() { room } else { COLUMN_LIMIT.min(room) };
        let width = widest.max(name(column).width()).min(limit);
        columns.extend((width > 0).then_some((column, width)));
        room = room.saturating_sub(width + 2);
    }
    let rows = listing.rows.iter().enumerate().map(|(at, row)| {
        Row::new(columns.iter().map(|&(column, width)| {
            let cell = &row.cells[column];
            let text = Span::raw(shortened(&cell.text, width));
            if at == level.cursor { text } else { text.fg(cell.colour) }
        }))
    });
    let table = Table::new(rows, columns.iter().map(|&(_, width)| Length(width as u16)))
        .header(Row::new(columns.iter().map(|&(column, _)| name(column))).bold())
        .column_spacing(2)
        .row_highlight_style(Style::new().reversed());
    let last_page = listing.rows.len().saturating_sub(area.height.saturating_sub(1).into());
    let mut state = TableState::new().with_offset(level.offset.min(last_page)).with_selected(level.cursor);
    frame.render_stateful_widget(table, area, &mut state);
    level.offset = state.offset();
}

/// So that a part is not taken for the whole.
fn shortened(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.to_owned();
    }
    let end = text.char_indices().map(|(at, _)| at).take_while(|&at| text[..at].width() < width).last();
    format!("{}…", &text[..end.unwrap_or(0)])
}

fn keys(view: &View) -> Line<'static> {
    let hints: &[_] = match view.level.place {
        _ if view.is_typing => &[("Enter", "keep"), ("Esc", "clear")],
        Place::Jobs { .. } => {
            &[("Enter", "open"), ("Esc", "back"), ("/", "filter"), ("s", "sort"), ("a", "all")]
        }
        _ => &[("Enter", "open"), ("Esc", "back"), ("/", "filter"), ("s", "sort")],
    };
    let (mut line, always): (_, &[_]) = match view.is_typing {
        true => {
            (Line::from(vec![format!("/{}", view.level.filter).bold(), " ".reversed(), "  ".into()]), &[])
        }
        false => (Line::default(), &[("q", "quit"), ("?", "help")]),
    };
    line.extend(always.iter().chain(hints).flat_map(|&(key, what)| [key.bold(), format!(" {what}  ").dim()]));
    line
}

fn draw_help(frame: &mut Frame<'_>) {
    let lines = HELP.map(|(keys, what)| Line::from(vec![format!("{keys:<15}").bold(), what.into()]));
    let width = lines.iter().map(Line::width).max().unwrap_or(0) as u16;
    let area = frame.area().centered(Length(width + 4), Length(HELP.len() as u16 + 2));
    frame.render_widget(Clear, area);
    frame
        .render_widget(Paragraph::new(lines.to_vec()).block(border().title(" Keys ".bold().not_dim())), area);
}

fn border() -> Block<'static> {
    Block::bordered()
        .border_type(BorderType::Rounded)
        .border_style(Style::new().dim())
        .padding(Padding::horizontal(1))
}

#[cfg(test)]
mod tests {
    use heddle_protocol::wire;
    use ratatui::{Terminal, backend::TestBackend, crossterm::event::KeyCode};

    use super::{
        super::reading::{Content, Reading, Subject},
        *,
    };
    use crate::{JobId, JobStatus, Page, roles::tests::service};

    fn jobs(names: &[(u64, &str)]) -> Reading {
        let job = |&(id, name): &(u64, &str)| JobStatus {
            id: JobId(id),
            name: name.into(),
            diagnostics: "\x1b]0;owned\x07 and more\nhint: no".into(),
            ..service(&[("main", 0)])
        };
        let concerns = vec![wire::Concern { message: "\x1b[2J\u{9b}".into(), ..Default::default() }];
        let page = Page { items: names.iter().map(job).collect(), next: None };
        Reading::Fresh((wire::Overview { concerns, ..Default::default() }.into(), Content::Jobs(page)).into())
    }

    fn shown(view: &mut View, width: u16, height: u16) -> String {
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        terminal.draw(|frame| draw(frame, view, "host:1")).unwrap();
        terminal.backend().buffer().content.iter().map(|cell| cell.symbol()).collect()
    }

    #[test]
    fn any_size_will_do_and_text_stays_text() {
        let mut view = View::default();
        view.show(jobs(&[(2, "東京東京"), (1, "a")]));
        for (width, height) in (0..20).chain([72, 200]).flat_map(|width| (0..14).map(move |it| (width, it))) {
            view.shows_help = height % 2 == 1;
            assert!(!shown(&mut view, width, height).contains(char::is_control));
        }
        view.shows_help = false;
        let text = shown(&mut view, 120, 24);
        assert!(
            text.contains(r"\u{1b}]0;owned\u{7} and more") && text.contains(r"\u{1b}[2J\u{9b}"),
            "{text}"
        );
    }

    #[test]
    fn the_cursor_stays_with_its_row_and_sorting_follows_the_column() {
        let mut view = View::default();
        let keys = |view: &mut View| {
            Vec::from_iter(view.listing().unwrap().rows.iter().map(|it| it.key().to_owned()))
        };
        view.show(jobs(&[(10, "b"), (9, "c")]));
        view.press(KeyCode::Down.into());
        view.show(jobs(&[(11, "a"), (10, "b"), (9, "c")]));
        view.press(KeyCode::Enter.into());
        assert_eq!(view.subject(), Subject::Job(JobId(9)));

        view.press(KeyCode::Esc.into());
        view.show(jobs(&[(9, "a"), (11, "c"), (10, "b")]));
        for (key, expected) in
            [('s', ["j11", "j10", "j9"]), ('s', ["j9", "j10", "j11"]), ('r', ["j11", "j10", "j9"])]
        {
            view.press(KeyCode::Char(key).into());
            assert_eq!(keys(&mut view), expected);
        }
    }
}
