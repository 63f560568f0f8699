//! Puts a process on the simulated machine. From there on it reaches the cards through its ordinary code.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use gpuslice_driver::{Uuid, VENDORS, Vendor, simulated};
use gpuslice_ledger::setting::{self, PRELOAD_VARIABLE};
use gpuslice_ledger::{Error, Folder, open_or_make_file};

use crate::failure::{Failure, Outcome};
use crate::libraries::{self, SIMULATED_KERNEL_FILE};

pub const SEARCH_VARIABLE: &str = "LD_LIBRARY_PATH";

/// The option of every command that can use simulated cards.
#[derive(clap::Args)]
pub struct Choice {
    /// Use simulated cards: two, of 16GiB each
    #[arg(long, value_name = "VENDOR", ignore_case = true, value_parser = vendor_parser())]
    simulate: Option<&'static Vendor>,
}

pub fn vendor_parser() -> impl TypedValueParser<Value = &'static Vendor> {
    PossibleValuesParser::new(VENDORS.iter().map(|vendor| vendor.name))
        .try_map(|name| Vendor::named(&name).ok_or("no such vendor"))
}

impl Choice {
    pub fn is_chosen(&self) -> bool {
        self.simulate.is_some()
    }

    pub fn enter(&self) -> Outcome {
        self.simulate.map_or(Ok(()), enter)
    }
}

pub fn control_folder(folder: &Path) -> PathBuf {
    folder.join("simulator")
}

/// Each state folder has a machine of each vendor.
pub fn control_file(folder: &Path, vendor: &Vendor) -> PathBuf {
    control_folder(folder).join(vendor.name)
}

/// Goes where a running slice is, if its cards are simulated.
pub fn follow(cards: impl IntoIterator<Item = Uuid>) -> Outcome {
    cards.into_iter().find(|&card| simulated::is_simulated(card)).map_or(Ok(()), |card| enter(Vendor::of(card)))
}

pub fn is_active() -> bool {
    setting::variable(simulated::CONTROL_FILE).is_some()
}

/// The users of a shared state folder share its simulated cards too.
fn make_for_all(control: &Path) -> io::Result<()> {
    let folder = control.with_file_name("");
    if fs::create_dir(&folder).is_ok() {
        fs::set_permissions(folder, Permissions::from_mode(0o1777))?;
    }
    open_or_make_file(control, 0o666).map(drop)
}

/// Starts this command again on the simulator, unless it is there already.
pub fn enter(vendor: &Vendor) -> Outcome {
    if is_active() {
        let present = simulated::vendor();
        let problem = || format!("this already runs on simulated {} cards; start it from outside them", present.name);
        return (present == vendor).then_some(()).ok_or_else(|| Failure::usage(problem()));
    }
    let libraries = libraries::unpack_simulator()?;
    let control = control_file(&Folder::chosen().create()?, vendor);
    make_for_all(&control).map_err(Error::storage(&control))?;
    let mut search_path = libraries.clone().into_os_string();
    setting::variable(SEARCH_VARIABLE).inspect(|present| search_path.extend([":".as_ref(), present.as_os_str()]));
    // Behind gpuslice's own library, if this is already inside a slice.
    let mut preload = setting::variable(PRELOAD_VARIABLE).unwrap_or_default();
    preload.extend([":".as_ref(), libraries.join(SIMULATED_KERNEL_FILE).as_os_str()]);
    // A child with a cleared environment would find a real card, so it must find these too.
    let mut kept = setting::variable(setting::KEEP).unwrap_or_default();
    for name in simulated::VARIABLES.into_iter().chain([SEARCH_VARIABLE, PRELOAD_VARIABLE]) {
        kept.push(format!(",{name}"));
    }
    let error = Command::new(std::env::current_exe()?)
        .args(std::env::args_os().skip(1))
        .env(simulated::CONTROL_FILE, control)
        .env(simulated::VENDOR, vendor.name)
        .env(SEARCH_VARIABLE, search_path)
        .env(PRELOAD_VARIABLE, preload)
        .env(setting::KEEP, kept)
        .exec();
    Err(Failure::unenforceable(format!("cannot start again on the simulator: {error}")))
}
