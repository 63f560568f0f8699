//! Limits and names as people type them.

use gpuslice_ledger::{Bytes, Folder, Name, Quota, Share, Slice};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[test]
fn every_spelling_of_a_size_is_the_same_size() {
    let spellings = [
        "8GiB",
        "8G",
        "8gb",
        "8 GB",
        "8Gi",
        "8192m",
        "8192MiB",
        " 8gib\r\n",
        "8.0 GIB",
        "8\u{a0}GiB",
        "8388608k",
        "8589934592B",
    ];
    for text in spellings {
        assert_eq!(text.parse::<Quota>().unwrap(), Quota::Bytes(8 << 30), "{text:?}");
    }
    assert_eq!("1.5GiB".parse::<Quota>().unwrap(), Quota::Bytes(3 << 29));
    assert_eq!("25 %".parse::<Quota>().unwrap().bytes(16 << 30), 4 << 30);
}

#[test]
fn every_spelling_of_a_share_is_the_same_share() {
    for text in ["30%", "30", " 30 %\r\n", "30.0"] {
        assert_eq!(text.parse::<Share>().unwrap().percent(), 30.0, "{text:?}");
    }
    assert_eq!("0.5%".parse::<Share>().unwrap().percent(), 0.5);
}

#[test]
fn what_is_not_a_limit_is_refused() {
    for text in [
        "",
        "8",
        "0GiB",
        "-1GiB",
        "1,5GiB",
        "8GiBs",
        "8 G B",
        "GiB",
        "1e3MiB",
        "8i",
        "inf",
        "0%",
        "101%",
        "99999999TiB",
    ] {
        assert!(text.parse::<Quota>().is_err(), "{text:?}");
    }
    for text in ["", "0", "0.3", "1.0", "101", "-5", "30,5", "nan", "30%%", "half"] {
        assert!(text.parse::<Share>().is_err(), "{text:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_size_that_is_shown_can_be_typed_back(bytes in 1u64..1 << 45) {
        let typed = Bytes(bytes).to_string().parse::<Quota>().unwrap().bytes(0);
        prop_assert!(typed <= bytes && bytes - typed <= bytes / 100 + 1);
    }

    #[test]
    fn any_name_is_one_file_in_the_folder_and_reads_back(text in r"[./%\\ a-cé界*$-]{1,24}") {
        prop_assume!(!text.trim().is_empty());
        let (base, name) = (tempfile::tempdir().unwrap(), text.parse::<Name>().unwrap());
        let folder = Folder::named(base.path());
        let slice = Slice::create(&folder, &name, &Default::default()).unwrap();
        prop_assert_eq!(slice.folder(), base.path());
        prop_assert_eq!(folder.files().unwrap(), [(name, slice.path().into())]);
    }
}
