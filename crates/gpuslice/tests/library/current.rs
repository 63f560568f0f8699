//! The current resource of each card.

use std::sync::Arc;

use gpuslice::memory::*;
use gpuslice::{Card, StreamRef};

use crate::support::{Cards, on_each};

#[test]
fn each_card_has_its_own_current_resource_and_goes_back_to_its_pool() {
    on_each(["cuda", "hip", "cann"].map(Cards::of), || {
        let cards = [0, 1].map(|ordinal| Card::new(ordinal).unwrap());
        let tracked = Arc::new(Tracking::new(Arc::new(Direct::device(cards[1]))));
        let refusal = set_current(cards[0], tracked.clone()).err().unwrap().to_string();
        assert_eq!(refusal, "a resource of card 1 cannot be the current one of card 0");
        assert!(set_current(cards[1], tracked.clone()).unwrap().is_none());

        let take = |bytes| cards.map(|card| Buffer::new(current(card).unwrap(), bytes, StreamRef::DEFAULT).unwrap());
        let in_pools = || cards.map(|card| default_pool(card).unwrap().usage().live);
        let before = take(100);
        assert_eq!((in_pools(), tracked.outstanding_bytes()), ([100, 0], 100));
        assert!(reset_current(cards[1]).is_some());
        let _after = take(7);
        drop(before);
        assert_eq!((in_pools(), tracked.outstanding_bytes()), ([7, 7], 0));
    });
}
