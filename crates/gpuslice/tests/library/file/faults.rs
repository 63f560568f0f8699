use std::process::Command;

use gpuslice::file::safetensors::{Dtype, Saved, save};
use gpuslice::file::{Memory, submit};

use super::*;

#[track_caller]
fn failed<T: std::fmt::Debug>(outcome: gpuslice::Result<T>, words: &str) {
    assert!(matches!(&outcome, Err(error @ Error::File { .. }) if error.to_string().contains(words)), "{outcome:?}");
}

#[test]
fn any_card_a_file_that_is_truncated_during_the_read_is_an_error() {
    Cards::any().run(|| {
        let ((plain, file), buffer) = (file_of(&noise(4 * MIB, 11)), on_card(&vec![7; 4 * MIB]));
        let (scratch, whole) = (on_card(&vec![0; 4 * MIB]), Part::new(4 * MIB, 0));
        // They keep the threads busy until the file has shrunk.
        let before = std::iter::repeat_n((scratch.span(), whole), 5000);
        let parts = [Part::new(100, 0), Part { size: 4 * MIB - 100, file_offset: 100, buffer_offset: 100 }];
        let requests = before.chain(parts.map(|part| (buffer.span(), part)));
        // SAFETY: the buffers outlive the batch.
        let batch =
            unsafe { submit(requests.map(|(span, part)| file.request(Direction::Read, span.after(None), part))) };
        plain.set_len(1000).unwrap();
        let [first, rest] = batch.wait().split_off(5000).try_into().unwrap();
        failed(rest, "truncated during the read");
        assert!(first.unwrap() == 100 && buffer.to_vec().unwrap()[1000..].iter().all(|&byte| byte == 7));
    });
}

#[test]
fn a_descriptor_without_the_right_or_of_no_file_is_refused() {
    Cards::of("cuda").run(|| {
        let (folder, mut buffer) = (folder(), on_card(b"abc"));
        let path = folder.path().join("line\nbreak");
        let write_only = File::with(&path, std::fs::File::options().write(true).create(true)).unwrap();
        failed(write_only.read(&mut buffer, Part::new(1, 0)), "write-only file");
        failed(File::open(&path).unwrap().write(&buffer, Part::new(1, 0)), "line\\nbreak\": Bad file descriptor");
        failed(File::open(folder.path().join("absent")), "No such file");
        assert!(Command::new("mkfifo").arg(folder.path().join("pipe")).status().unwrap().success());
        ["pipe", ""]
            .into_iter()
            .for_each(|name| refused(File::open(folder.path().join(name)), "not an open regular file"));
    });
}

#[test]
fn a_failed_copy_is_reported_and_the_next_request_works() {
    Cards::of("cuda").faults("cuMemcpyBatchAsync_v2=719").run(|| {
        let ((_, file), mut buffer) = (file_of(b"abcd"), on_card(b"........"));
        let parts = [0, 2, 4, 6].map(|buffer_offset| Part { size: 1, file_offset: 0, buffer_offset });
        assert!(file.read_many(&mut buffer, &parts).iter().all(|outcome| matches!(outcome, Err(Error::Driver(_)))));
        assert_eq!(file.read(&mut buffer, Part::new(4, 0)).unwrap(), 4);
    });
}

/// In a mount namespace: a small tmpfs, a ramfs, which rejects `O_DIRECT`, and an overlay.
#[test]
fn a_full_disk_is_named_and_other_file_systems_work() {
    const MOUNTS: &str = "mkdir small ram over && mount -t tmpfs -o size=1m none small && mount -t ramfs none ram &&
        mkdir ram/low ram/lower && head -c 3000000 /dev/urandom | tee ram/data > ram/low/data &&
        mount -t overlay -o lowerdir=ram/low:ram/lower none over && IS_MOUNTED=1 exec \"$@\"";
    Cards::of("cuda").run(|| {
        if std::env::var_os("IS_MOUNTED").is_none() {
            let (folder, mut again) = (folder(), Command::new("unshare"));
            again.args(["--map-root-user", "--mount", "sh", "-c", MOUNTS, "sh"]).arg(std::env::current_exe().unwrap());
            let output = again.args(std::env::args_os().skip(1)).current_dir(&folder).output().unwrap();
            return assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        }
        let mut buffer = on_card(&vec![0; 3_000_000]);
        for path in ["ram/data", "over/data"] {
            assert_eq!(File::open(path).unwrap().read(&mut buffer, Part::new(3_000_000, 0)).unwrap(), 3_000_000);
            assert!(buffer.to_vec().unwrap() == std::fs::read(path).unwrap());
        }
        // A hole is in no cache, so direct IO is tried.
        std::fs::File::create("ram/hole").unwrap().set_len(3_000_000).unwrap();
        assert_eq!(File::open("ram/hole").unwrap().read(&mut buffer, Part::new(3_000_000, 0)).unwrap(), 3_000_000);

        std::fs::write("small/model", "precious").unwrap();
        let tensor = Saved { name: "a".into(), dtype: Dtype::U8, shape: vec![3_000_000], span: buffer.span() };
        // SAFETY: the buffer outlives the call.
        failed(unsafe { save("small/model".as_ref(), vec![tensor], None) }, "small/model\": No space left");
        assert_eq!(
            (std::fs::read("small/model").unwrap(), std::fs::read_dir("small").unwrap().count()),
            (b"precious".into(), 1)
        );
        failed(File::create("small/raw").unwrap().write(&buffer, Part::new(3_000_000, 0)), "No space left");
    });
}
