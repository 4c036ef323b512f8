//! Writes figures in Prometheus's text format.
//!
//! It is the classic format, which every scraper and `promtool` read. It differs from OpenMetrics, which the
//! encoder is made for, in that a counter's family is named with its `_total`, and in having no `# EOF`.

use std::fmt;

use heddle_protocol::{Resources, wire::Durations};
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeLabelSet, NoLabelSet, text},
    metrics::MetricType,
    registry::Registry,
};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub struct Sheet<'a>(DescriptorEncoder<'a>);

/// The text of whatever `fill` puts on a sheet.
pub fn render(
    fill: impl Fn(&mut Sheet<'_>) -> fmt::Result + Send + Sync + 'static,
) -> Result<String, fmt::Error> {
    let (mut registry, mut page) = (Registry::default(), String::new());
    registry.register_collector(Box::new(Filling(fill)));
    text::encode_registry(&mut page, &registry).map(|()| page)
}

impl Sheet<'_> {
    /// One family. It is a counter if its name ends in `_total`, and otherwise a gauge.
    pub fn family<L: EncodeLabelSet>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (L, f64)>,
    ) -> fmt::Result {
        let kind = if name.ends_with("_total") { MetricType::Counter } else { MetricType::Gauge };
        let mut family = self.0.encode_descriptor(name, help, None, kind)?;
        // A gauge is a sample with nothing added to its name.
        series.into_iter().try_for_each(|(labels, value)| family.encode_family(&labels)?.encode_gauge(&value))
    }

    /// A family of one series, with no labels.
    pub fn one(&mut self, name: &str, help: &str, value: impl Into<f64>) -> fmt::Result {
        self.family(name, help, [([(); 0].map(|()| ("", "")), value.into())])
    }

    /// A series for each resource.
    pub fn amount(&mut self, name: &str, help: &str, amount: Option<Resources>) -> fmt::Result {
        self.family(name, help, by_resource(amount).map(|(label, value)| ([label], value)))
    }

    pub fn histogram(&mut self, name: &str, help: &str, durations: Option<&Durations>) -> fmt::Result {
        let durations = durations.cloned().unwrap_or_default();
        let buckets = Vec::from_iter(durations.buckets());
        let count = buckets.iter().fold(0, |sum, &(_, count)| count.saturating_add(sum));
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Histogram)?;
        family.encode_histogram::<NoLabelSet>(seconds(durations.sum_micros), count, &buckets, None)
    }
}

pub fn by_resource(amount: Option<Resources>) -> [((&'static str, &'static str), f64); 3] {
    let Resources { millicpus, memory_bytes, gpus } = amount.unwrap_or_default();
    [("cpus", millicpus as f64 / 1000.0), ("memory_bytes", memory_bytes as f64), ("gpus", gpus as f64)]
        .map(|(resource, value)| (("resource", resource), value))
}

pub fn seconds(micros: u64) -> f64 {
    micros as f64 / 1e6
}

/// Each value of one of the protocol's enums but the first, which stands for none, with its label.
pub fn variants<E: TryFrom<i32> + Copy>(
    name_of: fn(&E) -> &'static str,
) -> impl Iterator<Item = (i32, String)> {
    (1..).map_while(move |number| Some((number, word(name_of(&E::try_from(number).ok()?)))))
}

/// `NODE_STATE_LOST` becomes `lost`. The name of each enum that is shown has two words.
pub fn word(name: &str) -> String {
    name.splitn(3, '_').last().unwrap_or_default().to_lowercase()
}

struct Filling<F>(F);

impl<F: Fn(&mut Sheet<'_>) -> fmt::Result + Send + Sync + 'static> Collector for Filling<F> {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        self.0(&mut Sheet(encoder))
    }
}

impl<F> fmt::Debug for Filling<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Filling")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_stays_text_and_a_counter_is_named_alike_throughout() {
        let page = render(|sheet| sheet.family("x_total", "Help.", [([("name", "a\"} 1\nb\\")], 2.0)]));
        let expected =
            "# HELP x_total Help.\n# TYPE x_total counter\nx_total{name=\"a\\\"} 1\\nb\\\\\"} 2.0\n";
        assert_eq!(page.unwrap(), expected);
    }
}
