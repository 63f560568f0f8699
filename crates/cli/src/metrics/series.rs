//! An overview as Prometheus series. A figure that is not known has no sample.

use std::sync::atomic::AtomicU64;
use std::time::UNIX_EPOCH;

use gpuslice_driver::label;
use gpuslice_ledger::Name;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};
use prometheus_client::registry::Registry;

use crate::overview::{CardView, Overview, Slice, Tenant};

pub type Labels = Vec<(&'static str, String)>;
/// Gives more labels for the slice of a name.
type Further<'a> = &'a dyn Fn(&Name) -> Labels;

/// Things that have the same metrics, each with its labels.
struct Subjects<'a, T> {
    registry: &'a mut Registry,
    each: Vec<(Labels, &'a T)>,
}

impl<'a, T> Subjects<'a, T> {
    fn new(registry: &'a mut Registry, each: impl IntoIterator<Item = (Labels, &'a T)>) -> Self {
        Self { registry, each: each.into_iter().collect() }
    }

    fn gauge(self, name: &str, help: &str, figure: fn(&T) -> Option<f64>) -> Self {
        let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
        for (labels, subject) in &self.each {
            figure(subject).map(|value| family.get_or_create(labels).set(value));
        }
        self.registry.register(name, help, family);
        self
    }

    /// Its name gets `_total`.
    fn counter(self, name: &str, help: &str, figure: fn(&T) -> Option<f64>) -> Self {
        let family = Family::<Labels, Counter<f64, AtomicU64>>::default();
        for (labels, subject) in &self.each {
            figure(subject).map(|value| family.get_or_create(labels).inc_by(value));
        }
        self.registry.register(name, help, family);
        self
    }
}

pub fn encode(overview: &Overview, further: Further) -> String {
    let mut registry = Registry::with_prefix("gpuslice");
    Subjects::new(&mut registry, [(Labels::new(), overview)])
        .gauge("driver_up", "1 if the driver answered for every card", |all| Some(all.driver_faults.is_empty().into()))
        .gauge("unreadable_slices", "Slices that are left out", |all| Some(all.unreadable.len() as f64));
    cards(&mut registry, overview);
    slices(&mut registry, overview, further);
    tenants(&mut registry, overview, further);
    let mut text = String::new();
    prometheus_text::encode(&mut text, &registry).expect("a string takes any text");
    text
}

fn card_label(card: &CardView) -> (&'static str, String) {
    ("card", label(card.uuid))
}

/// `parent` is on every series of a slice, so that a sum can leave out the nested ones.
fn slice_labels(slice: &Slice, further: Further) -> Labels {
    let parent = slice.state.parent.as_ref().map_or("", Name::as_str);
    let own = vec![("slice", slice.name.to_string()), ("user", slice.user.clone()), ("parent", parent.into())];
    [own, further(&slice.name)].concat()
}

fn cards(registry: &mut Registry, overview: &Overview) {
    let described = overview.cards.iter().filter_map(|view| {
        let (index, card) = view.known.as_ref()?;
        Some((vec![card_label(view), ("index", index.to_string()), ("model", card.name.clone())], view))
    });
    Subjects::new(registry, described).gauge("card_info", "A card's index and model", |_| Some(1.0));
    Subjects::new(registry, overview.cards.iter().map(|card| (vec![card_label(card)], card)))
        .gauge("card_slices", "Slices on the card", |card| Some(card.tenants.len() as f64))
        .gauge("card_memory_size_bytes", "The card's memory", |card| Some(card.measured()?.memory.total as f64))
        .gauge("card_memory_used_bytes", "Memory that processes hold", |card| Some(card.measured()?.used as f64))
        .gauge("card_memory_outside_bytes", "Memory held outside slices", |card| Some(card.outside()? as f64))
        .gauge("card_busy_ratio", "Recent time in which a kernel ran", |card| Some(card.busy? / 100.0));
}

fn slices(registry: &mut Registry, overview: &Overview, further: Further) {
    let labelled = || overview.slices.iter().map(|slice| (slice_labels(slice, further), &**slice));
    let with_options = labelled().map(|(mut labels, slice)| {
        labels.extend([("burst", slice.state.bursts().to_string()), ("priority", slice.state.priority().into())]);
        (labels, slice)
    });
    Subjects::new(registry, with_options).gauge("slice_info", "A slice's options", |_| Some(1.0));
    Subjects::new(registry, labelled())
        .gauge("slice_processes", "Processes in the slice", |slice| Some(slice.state.pids.len() as f64))
        .counter("slice_throttled_seconds", "Time for which the cap held launches back", |slice| {
            Some(slice.state.throttled.as_secs_f64())
        })
        .counter("slice_waited_seconds", "Time for which launches waited for neighbours' turns", |slice| {
            Some(slice.state.waited.as_secs_f64())
        });
}

fn tenants(registry: &mut Registry, overview: &Overview, further: Further) {
    let labelled = overview.cards.iter().flat_map(|card| {
        card.tenants
            .iter()
            .map(|tenant| ([slice_labels(&tenant.slice, further), vec![card_label(card)]].concat(), tenant))
    });
    Subjects::<Tenant>::new(registry, labelled)
        .gauge("slice_memory_used_bytes", "Memory charged to the slice", |it| Some(it.usage().memory_used as f64))
        .gauge("slice_memory_peak_bytes", "The most that was charged", |it| Some(it.usage().memory_peak as f64))
        .gauge("slice_memory_limit_bytes", "The quota", |it| Some(it.usage().memory_limit? as f64))
        .gauge("slice_compute_used_ratio", "GPU time in the last two seconds", |it| Some(it.compute? / 100.0))
        .gauge("slice_compute_limit_ratio", "The share", |it| Some(it.usage().compute_limit?.percent() / 100.0))
        .counter("slice_gpu_seconds", "Metered GPU time", |it| Some(it.usage().gpu_time?.as_secs_f64()))
        .counter("slice_refusals", "Requests refused at the quota", |it| Some(it.usage().refusals as f64))
        .gauge("slice_last_refusal_bytes", "The size of the last refused request", |it| {
            Some(it.usage().last_refusal.as_ref()?.bytes as f64)
        })
        .gauge("slice_last_refusal_timestamp_seconds", "The time of the last refused request", |it| {
            Some(it.usage().last_refusal.as_ref()?.time.duration_since(UNIX_EPOCH).ok()?.as_secs_f64())
        });
}
