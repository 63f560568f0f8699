//! A pod as HAMi's device plugin sets it up, and the file that HAMi's monitor reads, by that project's own layout.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{Machine, Tenant, build};

/// Gives the command a root of its own, with the plugin's mounts. `/opt` stands for the configurable `/usr/local`.
const ENTER: &str = r#"set -e; pod=$1 node=$2 library=$3 tests=$4; shift 4; root=$pod/root
    mount_at() { mkdir -p "$root$2" && mount "${3:---bind}" "$1" "$root$2"; }
    for folder in /usr /bin /lib /lib64 /proc /dev /sys; do [ ! -e $folder ] || mount_at $folder $folder --rbind; done
    mount_at "$tests" "$tests"; mount_at "$node/simulator" "$node/simulator"; mount_at "$pod/shm" /dev/shm
    mount_at "$node/vgpulock" /tmp/vgpulock; mount_at "$pod/vgpu" /opt/vgpu
    mount --bind -o ro "$library" "$root/opt/vgpu/libvgpu.so"
    exec "$(command -v chroot)" "$root" env -u GPUSLICE_DIR -u LD_PRELOAD "$@""#;

pub struct Pod<'a> {
    machine: &'a Machine,
    folder: PathBuf,
}

pub struct Region(File);

impl<'a> Pod<'a> {
    pub fn new(machine: &'a Machine, name: &str) -> Self {
        let folder = machine.path().join(name);
        for part in ["root/etc", "vgpu", "shm", "../vgpulock"] {
            fs::create_dir_all(folder.join(part)).unwrap();
        }
        fs::write(folder.join("vgpu/libvgpu.so"), "").unwrap();
        fs::copy("/etc/ld.so.cache", folder.join("root/etc/ld.so.cache")).unwrap();
        let kernel = build::libraries().join("simulator/libgpuslice_sim_kernel.so");
        let below = if machine.real { String::new() } else { kernel.display().to_string() };
        fs::write(folder.join("root/etc/ld.so.preload"), format!("/opt/vgpu/libvgpu.so\n{below}\n")).unwrap();
        Self { machine, folder }
    }

    pub fn root(&self) -> PathBuf {
        self.folder.join("root")
    }

    /// `variables` are split at spaces.
    pub fn command(&self, variables: &str, program: &Path) -> Command {
        let mut command = self.machine.bare("unshare");
        command.args(["--mount", "sh", "-c", ENTER, "sh"]).args([&self.folder, self.machine.path()]);
        command.arg(build::libraries().join("libgpuslice_preload.so")).arg(build::libraries().parent().unwrap());
        command.arg("CUDA_DEVICE_MEMORY_SHARED_CACHE=/opt/vgpu/pod.cache").args(variables.split_whitespace());
        command.arg(program);
        command
    }

    pub fn tenant(&self, variables: &str) -> Tenant {
        Tenant::open(&mut self.command(variables, &build::tenant()))
    }

    /// Opens it once, as the monitor does, and refuses what the monitor would.
    pub fn region(&self) -> Region {
        assert_eq!(fs::read_dir(self.folder.join("vgpu")).unwrap().count(), 2);
        let region = Region(File::options().read(true).write(true).open(self.folder.join("vgpu/pod.cache")).unwrap());
        assert_eq!((region.int(0), region.int(4), region.0.metadata().unwrap().len()), (19_920_718, 1, 2_008_952));
        region
    }
}

impl Region {
    pub const SWITCH: u64 = 2_008_900;
    pub const RECENT: u64 = 2_008_904;
    pub const PRIORITY: u64 = 2_008_908;
    pub const LAST_LAUNCH: u64 = 2_008_912;

    fn bytes<const N: usize>(&self, at: u64) -> [u8; N] {
        let mut bytes = [0; N];
        self.0.read_exact_at(&mut bytes, at).unwrap();
        bytes
    }

    pub fn int(&self, at: u64) -> i32 {
        i32::from_ne_bytes(self.bytes(at))
    }

    pub fn set(&self, at: u64, value: i32) {
        self.0.write_all_at(&value.to_ne_bytes(), at).unwrap();
    }

    pub fn long(&self, at: u64) -> u64 {
        u64::from_ne_bytes(self.bytes(at))
    }

    fn sum(&self, offset: u64) -> u64 {
        let slots = (0..self.int(2_008_896) as u64).map(|slot| 1856 + 1960 * slot);
        slots.filter(|slot| self.int(slot + 1928) != 0).map(|slot| self.long(slot + offset)).sum()
    }

    /// Each card's UUID and memory limit.
    pub fn cards(&self) -> Vec<(String, u64)> {
        let uuid = |card| String::from_utf8(self.bytes::<96>(64 + 96 * card).into()).unwrap().replace('\0', "");
        (0..self.long(56)).map(|card| (uuid(card), self.long(1600 + 8 * card))).collect()
    }

    pub fn memory(&self, card: u64) -> u64 {
        self.sum(8 + 64 * card + 32)
    }

    pub fn utilization(&self, card: u64) -> u64 {
        self.sum(1176 + 48 * card)
    }
}
