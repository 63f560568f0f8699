//! Random text for the parsers, and random damage to a slice's file.

mod fuzzing;

use std::fs;

use fuzzing::{amount, damaged, edgy, overwrite, pick, rounds, spelled, spoiled};
use gpuslice_ledger::grant::{Grant, Portion};
use gpuslice_ledger::{Address, Error, Folder, Limits, Member, Name, Quota, Share, Slice, Snapshot, Terms, Uuid};

#[test]
fn a_size_is_exact_or_refused() {
    for rng in &mut rounds(20_000) {
        let (whole, quarters, power) = (amount(rng), rng.u128(..4), rng.usize(..5));
        let number = if quarters == 0 { whole.to_string() } else { format!("{whole}.{}", 25 * quarters) };
        let ending = if power == 0 { "" } else { pick(rng, &["", "i", "b", "ib"]) };
        let text = spelled(rng, &[&number, &format!("{}{ending}", &"bkmgt"[power..=power])]);
        let bytes = ((4 * whole + quarters) << (10 * power)) / 4;
        assert_eq!(text.parse().ok(), (1..1 << 46).contains(&bytes).then_some(Quota::Bytes(bytes as u64)), "{text:?}");
        let text = spoiled(rng, &text);
        assert!(text.parse::<Quota>().is_err(), "{text:?}");
    }
}

#[test]
fn a_share_is_exact_or_refused() {
    for rng in &mut rounds(20_000) {
        let hundredths = 100 * amount(rng) + rng.u128(..100);
        let text = spelled(rng, &[&format!("{}.{:02}", hundredths / 100, hundredths % 100), "%"]);
        let share = (10..=10_000).contains(&hundredths).then(|| Share::from_millionths(100 * hundredths as u32));
        assert_eq!(text.parse().ok(), share.flatten(), "{text:?}");
        assert_eq!(text.parse().ok(), share.flatten().map(Quota::OfCard), "{text:?}");
        let text = spoiled(rng, &text);
        assert!(text.parse::<Share>().is_err(), "{text:?}");
    }
}

#[test]
fn any_text_is_a_limit_that_limits_or_an_error_of_one_line() {
    let pieces = ["0", "1", "9999999999", ".", "%", " ", "\n", "\0", "e", "-", "+", "g", "i", "B", "é", "inf", "nan"];
    for rng in &mut rounds(20_000) {
        let text: String = (0..rng.usize(..7)).map(|_| pick(rng, &pieces)).collect();
        for parsed in [text.parse::<Quota>(), text.parse().map(Quota::OfCard)] {
            match parsed {
                Ok(quota) => assert!((1..1 << 46).contains(&quota.bytes(1 << 34)), "{text:?}"),
                Err(error) => assert!(!error.to_string().contains(char::is_control), "{text:?}"),
            }
        }
    }
}

#[test]
fn any_name_makes_a_file_name_for_any_user() {
    for rng in &mut rounds(10_000) {
        let letters = &['/', '.', '%', '界', ' ', 'a', '\n', '\0'][..rng.usize(1..=8)];
        let text: String = (0..rng.usize(..90)).map(|_| pick(rng, letters)).collect();
        let is_name = (1..=80).contains(&text.trim().len()) && !text.trim().contains(['\n', '\0']);
        assert_eq!(text.parse::<Name>().is_ok(), is_name, "{text:?}");
        if let Ok(name) = text.parse::<Name>() {
            let file = name.file_name(rng.bool().then(|| edgy(rng) as u32));
            assert!(file.len() <= 255 && !file.contains('/') && !file.starts_with('.'), "{file}");
        }
    }
}

#[test]
fn a_grant_reads_back_and_a_damaged_one_is_refused() {
    for rng in &mut rounds(10_000) {
        let entry = |card| (Uuid::from_u128(card), Portion { bytes: edgy(rng), millionths: edgy(rng) as u32 });
        let grant: Grant = (0..3).map(entry).collect();
        let text = grant.text();
        assert_eq!(Grant::parse(&text), Some(grant));
        let cut = text[..rng.usize(..text.len())].trim_end();
        for bad in [cut, &spoiled(rng, &text)] {
            assert_eq!(Grant::parse(bad), None, "{bad:?}");
        }
    }
}

#[test]
fn an_address_reads_back_whatever_its_path() {
    for rng in &mut rounds(10_000) {
        let path: String = (0..rng.usize(..6)).map(|_| pick(rng, &[':', '/', 'f', '0', ' ', 'é'])).collect();
        let address = Address { serial: edgy(rng), path: path.into() };
        assert_eq!(Address::parse(address.text().as_encoded_bytes()), Some(address));
    }
}

#[test]
fn a_damaged_slice_shows_its_true_limits_or_an_error() {
    const QUOTA: u64 = 1 << 30;
    let (base, card, share) = (tempfile::tempdir().unwrap(), Uuid::from_u128(7), Share::from_millionths(300_000));
    let limits = Limits { memory: Some(Quota::Bytes(QUOTA)), compute: share };
    let terms = Terms { limits, cards: vec![(card, 16 * QUOTA)], ..Terms::default() };
    let slice = Slice::create(&Folder::named(base.path()), &"hurt".parse().unwrap(), &terms).unwrap();
    let member = Member::enter(vec![slice], base.path()).unwrap();
    assert_eq!([QUOTA / 2, QUOTA].map(|bytes| member.reserve(card, bytes).is_ok()), [true, false]);
    let (path, mut read) = (member.slice().path(), 0);
    let sound = fs::read(path).unwrap();
    for (round, rng) in rounds(500).iter_mut().enumerate() {
        overwrite(path, &damaged(rng, &sound));
        match Snapshot::take(path, &[]) {
            Ok(found) => {
                for card in found.unwrap().cards {
                    assert_eq!((card.memory_limit, card.compute_limit), (Some(QUOTA), share), "round {round}");
                    read += 1;
                }
            }
            Err(error) => assert!(matches!(error, Error::Damaged(_) | Error::OtherVersion(_)), "{round}: {error}"),
        }
    }
    assert!(read > 0);
}
