//! Bars and charts, as SVG. Their text is HTML, so that it keeps its size at any width.

use std::fmt::Write;

use heddle_client::{Counts, UseHistory, UseSample};
use maud::{Markup, html};

use super::parts::{Tone, moment};

/// The width and the height of a chart, in its own units.
const WIDTH: f64 = 1000.0;
const HEIGHT: f64 = 100.0;

/// From 0 to 1, and 0 if there is no whole.
pub fn fraction(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { (part / whole).clamp(0.0, 1.0) } else { 0.0 }
}

pub fn percent(fraction: f64) -> String {
    format!("{:.1}%", fraction * 100.0)
}

/// Like every bar, it is hidden from screen readers, since its numbers stand beside it.
pub fn bar(fraction: f64) -> Markup {
    html! { svg.bar aria-hidden="true" { rect width=(percent(fraction)) height="100%" {} } }
}

/// A queue's part of the cluster, with a mark at what it is guaranteed.
pub fn share_bar(share: f64, guaranteed: Option<f64>) -> Markup {
    html! {
        svg.bar.share aria-hidden="true" {
            rect width=(percent(share)) height="100%" {}
            @if let Some(at) = guaranteed.map(percent) { line x1=(at) x2=(at) y1="-3" y2="9" {} }
        }
    }
}

/// A job's tasks by state. Those that wait are what is left unfilled.
pub fn counts_bar(counts: Counts) -> Markup {
    let Counts { succeeded, failed, killed, running, .. } = counts;
    let parts = [(Tone::Done, succeeded), (Tone::Bad, failed), (Tone::Off, killed), (Tone::Good, running)];
    let of_all = |count: u32| percent(fraction(count.into(), counts.total().into()));
    let mut before = 0;
    html! {
        svg.bar aria-hidden="true" {
            @for (tone, count) in parts.into_iter().filter(|(_, count)| *count > 0) {
                rect.(tone) x=(of_all(before)) width=(of_all(count)) height="100%" {}
                @let () = before += count;
            }
        }
    }
}

/// Two series over time: the first filled, and the second dashed.
pub struct Chart {
    pub title: &'static str,
    pub names: [&'static str; 2],
    pub values: fn(&UseSample) -> [f64; 2],
    pub show: fn(f64) -> String,
}

impl Chart {
    /// It spans the samples that there are.
    pub fn draw(&self, history: &UseHistory) -> Markup {
        let (Some(first), Some(last)) = (history.samples.first(), history.samples.last()) else {
            return html! {};
        };
        let top = history.samples.iter().flat_map(self.values).fold(0.0, f64::max).ceil();
        let [filled, dashed] =
            [0, 1].map(|series| stretches(history, |it| fraction((self.values)(it)[series], top)));
        let readings = history.samples.iter().map(|sample| {
            let [one, other] = (self.values)(sample).map(self.show);
            format!("{},{one},{other}", sample.at.duration_since(first.at).as_secs())
        });
        let [one, other] = self.names;
        html! {
            figure.chart {
                figcaption {
                    h3 { (self.title) }
                    span.soft.legend { span.first { (one) } span.second { (other) } }
                }
                div.axis { ((self.show)(top)) }
                svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } preserveAspectRatio="none" role="img"
                    aria-label={ (self.title) ": lately " ((self.show)((self.values)(last)[0])) " " (one) }
                    data-from=(first.at.as_second()) data-names={ (one) "," (other) } data-readings=(Vec::from_iter(readings).join(" ")) {
                    path.grid d={ "M0 0H" (WIDTH) "M0 " (HEIGHT / 2.0) "H" (WIDTH) "M0 " (HEIGHT) "H" (WIDTH) } {}
                    path.area d={ @for (x, line) in &filled { (line) "V" (HEIGHT) "H" (x) "Z" } } {}
                    path.second d={ @for (_, line) in &dashed { (line) } } {}
                    path.first d={ @for (_, line) in &filled { (line) } } {}
                }
                div.axis { (moment(first.at)) (moment(last.at)) }
            }
        }
    }
}

/// A path for each run of samples with none missing, and where it starts.
fn stretches(history: &UseHistory, height: impl Fn(&UseSample) -> f64) -> Vec<(f64, String)> {
    let [first, .., last] = &*history.samples else { return Vec::new() };
    let apart = |from: &UseSample, to: &UseSample| to.at.duration_since(from.at).as_secs_f64();
    let x = |sample| (fraction(apart(first, sample), apart(first, last)) * WIDTH).round();
    let runs = history.samples.chunk_by(|from, to| apart(from, to) < history.step_seconds * 1.5);
    let paths = runs.map(|run| {
        let mut path = String::from("M");
        for sample in run {
            let _ = write!(path, "{} {:.1} ", x(sample), (1.0 - height(sample)) * HEIGHT);
        }
        (x(&run[0]), path)
    });
    paths.collect()
}
