use std::os::unix::fs::OpenOptionsExt;

use gpuslice::file::{Traffic, traffic};

use super::*;

const SIZE: usize = 8 * MIB;

/// A file that the page cache has none of.
fn cold(contents: &[u8]) -> File {
    let (plain, file) = file_of(contents);
    plain.sync_all().unwrap();
    rustix::fs::fadvise(&plain, 0, None, rustix::fs::Advice::DontNeed).unwrap();
    file
}

/// Reads all after `skipped` bytes, and gives how many went by each route.
#[track_caller]
fn routes(file: &File, contents: &[u8], skipped: usize) -> [usize; 4] {
    let (mut buffer, before) = (on_card(&vec![0; contents.len() - skipped + 9]), traffic());
    let whole = Part::new(buffer.len(), skipped as u64);
    assert_eq!(file.read(&mut buffer, whole).unwrap(), contents.len() - skipped);
    assert!(buffer.to_vec().unwrap() == [&contents[skipped..], &[0; 9]].concat());
    let [now, before] =
        [traffic(), before].map(|Traffic { page_cache, ring, direct, vendor }| [page_cache, ring, direct, vendor]);
    [0, 1, 2, 3].map(|at| (now[at] - before[at]) as usize)
}

/// As a container's profile does. Threads that start later have it too.
fn forbid_io_uring() {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, 1, libc::SYS_io_uring_setup as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: 4, filter: steps.as_mut_ptr() };
    // SAFETY: the program outlives the call.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program), 0);
    }
}

fn has_io_uring() -> bool {
    io_uring::IoUring::new(1).is_ok()
}

#[test]
fn any_card_warm_bytes_come_from_the_page_cache_and_cold_ones_past_it() {
    Cards::any().run(|| {
        let contents = noise(SIZE + 77, 6);
        assert_eq!(routes(&file_of(&contents).1, &contents, 3), [SIZE + 74, 0, 0, 0]);
        let expected = if has_io_uring() { [0, SIZE + 74, 0, 0] } else { [0, 0, SIZE + 74, 0] };
        assert_eq!(routes(&cold(&contents), &contents, 3), expected);

        let parts: Vec<_> =
            (0..300).map(|at| Part { size: 1000, file_offset: at as u64 * 20_001, buffer_offset: at * 1000 }).collect();
        let (mut buffer, before) = (on_card(&[0; 300_000]), traffic().page_cache);
        assert!(cold(&contents).read_many(&mut buffer, &parts).into_iter().all(|count| count.unwrap() == 1000));
        let expected: Vec<_> =
            parts.iter().flat_map(|part| &contents[part.file_offset as usize..][..1000]).copied().collect();
        assert!(buffer.to_vec().unwrap() == expected && traffic().page_cache == before);
    });
}

#[test]
fn any_card_threads_read_directly_where_io_uring_is_forbidden() {
    Cards::any().run(|| {
        forbid_io_uring();
        let contents = noise(SIZE + 77, 7);
        assert_eq!(routes(&cold(&contents), &contents, 3), [0, 0, SIZE + 74, 0]);
    });
}

#[test]
fn amds_own_call_serves_where_it_takes_the_file() {
    // ENODEV declines a file, and EIO is a failure that another route does not have.
    on_each(
        ["", "direct-file=19", "direct-file=5", "hipGetProcAddress=1"].map(|it| Cards::of("hip").faults(it)),
        || {
            let (contents, takes_it) = (noise(SIZE, 8), std::env::var("GPUSLICE_SIM_FAULTS").unwrap().is_empty());
            let [cached, _, _, by_vendor] = routes(&cold(&contents), &contents, 0);
            assert_eq!((cached, by_vendor), (0, if takes_it { SIZE } else { 0 }));
            assert_eq!(routes(&cold(&contents), &contents, 1)[3], 0);

            let (folder, before) = (folder(), traffic().vendor);
            let mut options = std::fs::File::options();
            let plain =
                options.write(true).create(true).custom_flags(libc::O_DIRECT).open(folder.path().join("a")).unwrap();
            File::from_fd(plain.as_fd()).unwrap().write(&on_card(&contents), Part::new(SIZE, 0)).unwrap();
            assert!(contents_of(&plain) == contents && traffic().vendor - before == by_vendor as u64);
            assert_eq!(crate::native::call(c"hipPeekAtLastError", &[]), 0);
        },
    );
}

#[test]
fn any_card_unaligned_writers_keep_each_others_bytes_with_o_direct_too() {
    Cards::any().run(|| {
        let (folder, contents, share) = (folder(), noise(SIZE, 9), MIB - 13);
        let mut options = std::fs::File::options();
        let plain =
            options.write(true).create(true).custom_flags(libc::O_DIRECT).open(folder.path().join("a")).unwrap();
        let buffer = on_card(&contents);
        std::thread::scope(|scope| {
            for start in (0..SIZE).step_by(share) {
                let (file, buffer) = (File::from_fd(plain.as_fd()).unwrap(), &buffer);
                let part = Part { size: share.min(SIZE - start), file_offset: start as u64, buffer_offset: start };
                scope.spawn(move || file.write(buffer, part).unwrap());
            }
        });
        assert!(contents_of(&plain) == contents && traffic().direct > 0 && traffic().page_cache > 0);
    });
}

#[test]
fn any_card_staging_memory_is_bounded_however_many_threads_read() {
    Cards::any().run(|| {
        let resident = || {
            let status = std::fs::read_to_string("/proc/self/status").unwrap();
            let line = status.lines().find_map(|line| line.strip_prefix("VmData:")).unwrap();
            line.trim().trim_end_matches(" kB").parse::<usize>().unwrap() << 10
        };
        let ((_, file), gate) = (file_of(&noise(MIB, 10)), std::sync::Barrier::new(101));
        std::thread::scope(|scope| {
            for _ in 0..100 {
                scope.spawn(|| {
                    let mut buffer = on_card(&vec![0; MIB]);
                    gate.wait();
                    gate.wait();
                    file.read(&mut buffer, Part::new(MIB, 0)).unwrap();
                    gate.wait();
                    gate.wait();
                });
            }
            let (_, before, _, _, after, _) =
                (gate.wait(), resident(), gate.wait(), gate.wait(), resident(), gate.wait());
            // 40 MiB of lanes, and the crew's stacks.
            assert!(after - before < 100 * MIB, "{} MiB", (after - before) / MIB);
        });
    });
}
