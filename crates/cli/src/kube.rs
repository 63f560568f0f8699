//! `gpuslice kube`: the Kubernetes node agent.

use std::ops::RangeInclusive;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use gpuslice_driver::{Card, Vendor, cann, simulated};
use gpuslice_kube::{Holder, Node, Settings, device_plugin, dra};
use gpuslice_ledger::{Folder, setting};

use crate::books::MAX_SLICES;
use crate::failure::{Failure, Outcome};
use crate::simulate::{self, SEARCH_VARIABLE};
use crate::{inventory, libraries, metrics, top};

const SLICES: RangeInclusive<u32> = 1..=MAX_SLICES as u32;

/// Give a Kubernetes node's cards to its pods, in slices
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  gpuslice kube dra --node \"$NODE_NAME\" --listen 0.0.0.0:9477
  gpuslice kube device-plugin --slices 4

The Helm chart runs one of these on each node. The state is kept in GPUSLICE_DIR, which the container \
runtime must find under the same path.")]
pub struct Options {
    #[command(subcommand)]
    agent: Agent,
    /// Kubelet's root folder
    #[arg(long, global = true, value_name = "DIR", default_value = "/var/lib/kubelet")]
    kubelet_dir: PathBuf,
    /// A folder of CDI specs, as the container runtime has them; ours go in the last
    #[arg(long, global = true, value_name = "DIR", default_values = ["/etc/cdi", "/var/run/cdi"])]
    cdi_dir: Vec<PathBuf>,
    /// The host and port to serve /metrics on; port 0 takes a free one
    #[arg(long, global = true, value_name = "ADDR", default_value = metrics::USUAL_ADDRESS)]
    listen: String,
    /// The time between two looks at the cards, from 0.1 to 3600
    #[arg(long, global = true, value_name = "SECONDS", default_value = "5")]
    interval: String,
}

#[derive(clap::Subcommand)]
enum Agent {
    /// Let claims ask for any amount of a card's memory and time
    Dra {
        /// The name of this node
        #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
        node: String,
        /// The folder with the service account's token and ca.crt
        #[arg(long, value_name = "DIR", default_value = "/var/run/secrets/kubernetes.io/serviceaccount")]
        account_dir: PathBuf,
        #[command(flatten)]
        simulate: simulate::Choice,
    },
    /// Offer equal slices of each card as the resource gpuslice/slice
    DevicePlugin {
        /// The number of slices of each card, from 1 to 256
        #[arg(long, value_name = "N", default_value = "4", allow_hyphen_values = true)]
        slices: String,
        #[command(flatten)]
        simulate: simulate::Choice,
    },
}

impl From<gpuslice_kube::Error> for Failure {
    fn from(error: gpuslice_kube::Error) -> Self {
        Self::unenforceable(error)
    }
}

pub fn kube(options: &Options) -> Outcome {
    match &options.agent {
        Agent::Dra { node, account_dir, simulate } => {
            Ok(dra::serve(open(options, simulate)?, node.trim(), account_dir)?)
        }
        Agent::DevicePlugin { slices, simulate } => {
            let slices = parse_slices(slices)?;
            Ok(device_plugin::serve(open(options, simulate)?, slices)?)
        }
    }
}

fn parse_slices(text: &str) -> Outcome<u32> {
    text.trim().parse().ok().filter(|count| SLICES.contains(count)).ok_or_else(|| {
        Failure::usage(format!(
            "--slices {text:?} is not a number from 1 to {MAX_SLICES}, which also keeps the list of slices under \
             kubelet's limit of 4MiB; for finer parts, use `gpuslice kube dra`"
        ))
    })
}

fn open(options: &Options, simulate: &simulate::Choice) -> Outcome<Arc<Node>> {
    let interval = top::parse_interval(&options.interval)?;
    inventory::candidates()?;
    simulate.enter()?;
    let mut settings = Settings {
        state: Folder::chosen().create()?,
        cdi: options.cdi_dir.iter().map(path::absolute).collect::<Result<_, _>>()?,
        kubelet: options.kubelet_dir.clone(),
        interval,
        library: libraries::PRELOAD,
        further_preloads: Vec::new(),
    };
    if simulate.is_chosen() {
        stand_in_for_toolkit(&mut settings)?;
    }
    let node = Arc::new(Node::open(settings, survey)?);
    let labelling = node.clone();
    metrics::serve_beside(&options.listen, move |slice| labelling.holders(slice).map(labels).unwrap_or_default())?;
    Ok(node)
}

/// A slice that containers share has one series, so that sums count it once.
fn labels(holders: Vec<Holder>) -> metrics::Labels {
    let joined = |field: fn(&Holder) -> &str| {
        let values: std::collections::BTreeSet<_> = holders.iter().map(field).collect();
        Vec::from_iter(values).join(",")
    };
    vec![
        ("namespace", joined(|it| &it.namespace)),
        ("pod", joined(|it| &it.pod)),
        ("container", joined(|it| &it.container)),
    ]
}

fn survey() -> Vec<Result<Card, String>> {
    let described = |(index, answer): (_, Result<(Card, _), _>)| {
        answer.map(|(card, _)| card).map_err(|why| format!("card {index} is not offered: {why}"))
    };
    match inventory::survey(&inventory::candidates().unwrap_or_default()) {
        Ok(cards) => cards.into_iter().enumerate().map(described).collect(),
        Err(absence) => vec![Err(format!("no GPU was found ({}); {}", absence.cause, places_tried()))],
    }
}

/// In a pod, the usual cause is a driver that was not mounted.
fn places_tried() -> String {
    let search_path = setting::variable(SEARCH_VARIABLE).unwrap_or_default();
    let mut places =
        format!("its libraries were looked for in {SEARCH_VARIABLE} {search_path:?} and the loader's folders");
    if inventory::candidates().is_ok_and(|vendors| vendors.contains(&&cann::VENDOR)) {
        let [driver, dcmi] = cann::dcmi::folders();
        places += &format!(", and Ascend's in {driver:?} and {dcmi:?} too");
    }
    places
}

/// Gives containers the simulator as a vendor's CDI spec gives them the driver.
fn stand_in_for_toolkit(settings: &mut Settings) -> Outcome {
    let libraries = libraries::install_simulator(&Folder::private_in(&settings.state).create()?)?;
    settings.further_preloads.push(libraries.join(libraries::SIMULATED_KERNEL_FILE));
    let variable = |name| Some(format!("{name}={}", std::env::var(name).ok()?));
    let mut common: Vec<_> = simulated::VARIABLES.into_iter().filter_map(variable).collect();
    common.push(format!("{SEARCH_VARIABLE}={}", libraries.display()));
    let machine = inventory::uuids(&inventory::query()?);
    inventory::close();
    // No device file hides the other cards. The preload library can hide only NVIDIA's.
    let variables = |card| {
        let vendor = Vendor::of(card);
        let showing = (vendor.showing)(&machine, vendor.numbered.and(Some(&[card][..])));
        let hiding = showing.into_iter().filter_map(|(name, value)| Some(format!("{name}={}", value?)));
        (card, common.iter().cloned().chain(hiding).collect())
    };
    let (cards, control) =
        (machine.iter().copied().map(variables).collect(), simulate::control_folder(&settings.state));
    let specs = settings.cdi.last().map_or(Path::new(""), PathBuf::as_path);
    Ok(gpuslice_kube::describe_simulated(specs, cards, &[(&libraries, false), (&control, true)])?)
}
