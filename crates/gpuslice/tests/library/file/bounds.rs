use gpuslice::file::{deregister, register};

use super::*;

/// The memory at `address` has exactly `room` bytes.
#[track_caller]
fn check_room(address: Address, room: usize) {
    let (plain, file) = file_of(b"xy");
    for direction in [Direction::Read, Direction::Write] {
        let attempt = |size, file_offset, buffer_offset| {
            raw(direction, &file, address, Part { size, file_offset, buffer_offset })
        };
        assert_eq!(attempt(2, 0, room - 2).unwrap(), 2);
        for (size, offset) in
            [(3, room - 2), (room + 1, 0), (1, room), (usize::MAX, 1), (2, usize::MAX), (1 << 63, 1 << 63)]
        {
            refused(attempt(size, 0, offset), " bytes at ");
        }
        [i64::MAX as u64 - 1, u64::MAX].into_iter().for_each(|offset| refused(attempt(2, offset, 0), "largest offset"));
    }
    assert_eq!(contents_of(&plain), b"xy");
}

#[test]
fn any_card_a_pointer_reaches_to_the_end_of_its_allocation() {
    on_each(Cards::all(), || {
        let direct = [Direct::device, Direct::managed, Direct::pinned].map(|make| Arc::new(make(card())) as Shared);
        let pools =
            [default_pool(card()), pinned_pool(card(), PoolSizes::default())].map(|pool| pool.unwrap() as Shared);
        let driver_pool = Arc::new(Async::new(card(), AsyncOptions::default()).unwrap()) as Shared;
        for resource in direct.into_iter().chain(pools).chain([driver_pool]) {
            // Ascend rounds an allocation up. The second lies right behind the first, where it can.
            let size = if card().vendor().unwrap() == "cann" { 2 * MIB } else { 8192 };
            let buffers = [(); 2].map(|()| Buffer::from_host(resource.clone(), &vec![7; size], DEFAULT).unwrap());
            eprintln!("{:?}", resource.kind());
            check_room(buffers[0].address(), size);
            check_room(buffers[0].address() + 1001, size - 1001);
            assert_eq!(buffers[0].to_vec().unwrap()[size - 3..], [7, b'x', b'y']);
            assert!(buffers[1].to_vec().unwrap() == vec![7; size]);
        }
    });
}

#[test]
fn any_card_a_registration_or_a_buffers_own_size_ends_it_sooner() {
    Cards::any().run(|| {
        let ((_, file), mut buffer) = (file_of(b"abc"), on_card(&[0; 4096]));
        let start = buffer.address();
        refused(register(start + 1, 4096), "has 4095");
        assert_eq!([register(start, 100).unwrap(), register(start, 200).unwrap()], [true, false]);
        check_room(start, 100);
        check_room(start + 1, 4095);
        assert_eq!([deregister(start), deregister(start)], [true, false]);
        check_room(start, 4096);
        buffer.resize(2).unwrap();
        refused(file.read(&mut buffer, Part::new(3, 0)), "has 2");
    });
}

#[test]
fn any_card_mapped_pieces_count_as_one() {
    on_each(Cards::all(), || {
        let device = card().device().unwrap();
        let page = device.page_size().unwrap();
        let start = device.reserve_addresses(5 * page).unwrap();
        for at in [0, 1, 2, 4].map(|index| start + (index * page) as u64) {
            // SAFETY: the addresses are reserved, and the page is new.
            unsafe { device.map(at, page, device.new_page(page).unwrap()).and_then(|()| device.grant(at, page, &[0])) }
                .unwrap();
        }
        check_room(start + 5, 3 * page - 5);
        let contents = noise(3 * page, 5);
        let ((_, from), (plain, to), whole) = (file_of(&contents), file_of(b""), Part::new(3 * page, 0));
        raw(Direction::Read, &from, start, whole).and_then(|_| raw(Direction::Write, &to, start, whole)).unwrap();
        assert!(contents_of(&plain) == contents);
    });
}

#[test]
fn any_card_a_freed_buffer_is_refused() {
    on_each(Cards::all(), || {
        let (plain, file) = file_of(b"abc");
        for resource in [default_pool(card()).unwrap(), Arc::new(Direct::device(card())) as Shared] {
            let address = Buffer::new(resource, 4 * MIB, DEFAULT).unwrap().address();
            [Direction::Read, Direction::Write]
                .into_iter()
                .for_each(|it| refused(raw(it, &file, address, Part::new(3, 0)), "freed"));
        }
        assert_eq!(contents_of(&plain), b"abc");
    });
}

#[test]
fn any_card_two_processes_register_several_gib_at_once() {
    Cards::any().run(|| {
        let buffer = Buffer::new(Arc::new(Direct::device(card())), 5 * GIB, DEFAULT).unwrap();
        assert!(register(buffer.address(), 5 * GIB).unwrap());
        check_room(buffer.address(), 5 * GIB);
        if std::env::var_os("IS_SECOND").is_none() {
            let mut second = std::process::Command::new(std::env::current_exe().unwrap());
            assert!(second.args(std::env::args_os().skip(1)).env("IS_SECOND", "1").output().unwrap().status.success());
        }
    });
}
