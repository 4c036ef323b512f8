//! The README's chart: a bar for each row, as long as the logarithm of Heddle's lead.

use super::standing::Standing;
use crate::bench::rounded;

const WIDTH: f64 = 860.0;
const MARGIN: f64 = 20.0;
const TOP: f64 = 68.0;
const ROW: f64 = 28.0;
const BAR: f64 = 16.0;
/// What the bars have, with the numbers at their ends.
const BARS: (f64, f64) = (290.0, 560.0);
const LABEL: f64 = 44.0;

/// It has a background of its own, so it can be read even where the page's scheme is not the browser's.
const STYLE: &str = "
  svg { font: 13px system-ui, sans-serif; fill: #1f2328 }
  .paper { fill: #fff } .faint { fill: #59636e } .ahead { fill: #0969da } .behind { fill: #bc4c00 }
  @media (prefers-color-scheme: dark) {
    svg { fill: #f0f6fc }
    .paper { fill: #0d1117 } .faint { fill: #9198a1 } .ahead { fill: #4493f8 } .behind { fill: #db6d28 }
  }
";

pub(super) fn draw(standings: &[Standing], versions: &str) -> String {
    let logarithms = || standings.iter().map(|standing| standing.lead().ln());
    let (least, most) = (logarithms().fold(0.0, f64::min), logarithms().fold(1.0, f64::max));
    let place = |logarithm: f64| BARS.0 + (logarithm - least) / (most - least) * (BARS.1 - BARS.0 - LABEL);
    let (level, bottom) = (place(0.0), TOP + ROW * standings.len() as f64);
    let rows = standings.iter().zip(0..).map(|(standing, number)| {
        row(standing, TOP + ROW * f64::from(number), level, place(standing.lead().ln()))
    });
    let (rows, rule, height) = (String::from_iter(rows), bottom - TOP, bottom + 2.0 * MARGIN);
    let (footing, title) =
        (bottom + MARGIN, "How many times better Heddle does than the best of three schedulers");
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" role="img">
<title>{title}</title>
<style>{STYLE}</style>
<rect class="paper" width="{WIDTH}" height="{height}" rx="6"/>
<text x="{MARGIN}" y="30" font-size="16" font-weight="600">{title}</text>
<text x="{MARGIN}" y="50" class="faint">{versions}. Medians, on one machine, with cgroups hidden.</text>
{rows}<rect class="faint" x="{level:.0}" y="{TOP}" width="1" height="{rule}"/>
<text x="{level:.0}" y="{footing}" class="faint">Level with the best peer. The scale is logarithmic.</text>
</svg>
"#
    )
}

fn row(standing: &Standing, top: f64, level: f64, end: f64) -> String {
    let (name, unit, peer) = (standing.row.name, standing.row.unit, standing.best_peer.name());
    let (own, best, lead) = (rounded(standing.own()), rounded(standing.best()), standing.lead());
    let class = if lead >= 1.0 { "ahead" } else { "behind" };
    let (bar, baseline) = (top + (ROW - BAR) / 2.0, top + ROW / 2.0 + 4.0);
    let (left, length, label, figures) =
        (level.min(end), (end - level).abs(), level.max(end) + 6.0, BARS.1 + MARGIN);
    format!(
        r#"<text x="{MARGIN}" y="{baseline}">{name}</text>
<rect class="{class}" x="{left:.0}" y="{bar}" width="{length:.0}" height="{BAR}"/>
<text x="{label:.0}" y="{baseline}" font-weight="600">{lead:.1}×</text>
<text x="{figures}" y="{baseline}">{own} {unit}<tspan class="faint">, {peer} {best}</tspan></text>
"#
    )
}
