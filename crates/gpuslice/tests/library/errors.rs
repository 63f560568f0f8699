//! An error reaches each waiter as a copy, from which C takes its status and Python its class.

use std::mem::discriminant;

use gpuslice::memory::{ALIGNMENT, Direct, Resource};
use gpuslice::{Card, Error, StreamRef};

use crate::contract::free;
use crate::native::card;
use crate::support::Cards;

#[test]
fn a_copy_of_an_error_has_its_kind_and_its_text() {
    Cards::of("cuda").run(|| {
        let direct = Direct::device(card());
        for error in [
            Error::NoCard("no driver".into()),
            Card::new(99).unwrap_err(),
            free(&direct, 256, 1).unwrap_err(),
            direct.allocate(1 << 50, ALIGNMENT, StreamRef::DEFAULT).unwrap_err(),
            gpuslice_driver::Error::OutOfMemory.into(),
        ] {
            let copy = error.again();
            assert_eq!((copy.to_string(), discriminant(&copy)), (error.to_string(), discriminant(&error)));
        }
    });
}
