//! Choosing a backend, and what a doorbell then needs. Delivery is tested on the kernel.
#![allow(unsafe_code)]

use rel4_sys::extension::{FEATURE_GUEST_FILES, FEATURE_UINTC};
use uintr_rt::{Backend, Doorbell, Nap, Receiver, Sleep, Vector};

const SLOT: usize = 20;
const DOORBELL: Doorbell = Doorbell::new(SLOT, Vector::new(1));

#[test]
fn the_offered_backend_follows_the_features_that_are_known() {
    let unknown = 1 << 63;
    for (features, backend) in [
        (0, Backend::Notify),
        (FEATURE_GUEST_FILES, Backend::Aia),
        (FEATURE_UINTC, Backend::Uintc),
    ] {
        assert_eq!(Backend::offered(features), backend);
        assert_eq!(Backend::offered(features | unknown), backend);
    }
}

#[test]
fn a_backend_keeps_its_number() {
    let backends = [
        Some(Backend::Aia),
        Some(Backend::Notify),
        Some(Backend::Uintc),
        None,
    ];
    assert_eq!([0, 1, 2, u8::MAX].map(Backend::from_raw), backends);
}

#[test]
fn only_an_exported_doorbell_does_without_the_kernel() {
    // SAFETY: the doorbells are never signalled.
    let import = |backend| unsafe { DOORBELL.import(backend, 0x1000) };
    assert_eq!(DOORBELL.notification(), Some(SLOT));
    assert_eq!(import(Backend::Notify).notification(), Some(SLOT));
    assert_eq!(import(Backend::Aia).notification(), None);
    assert_eq!(import(Backend::Uintc).through(0).notification(), None);
}

#[test]
fn the_earlier_names_keep_their_meaning() {
    let _: fn(Nap) -> Sleep = |nap| nap;
    let _: fn(&Doorbell) = Doorbell::ring;
    let _: unsafe fn(&Receiver) = Receiver::enable_aia;
    let _: fn(&Receiver) -> bool = Receiver::is_rung;
    // SAFETY: the doorbells are never signalled.
    let signal = |address| unsafe { DOORBELL.with_page(address) }.signal();
    assert_eq!([0, 0x1000].map(signal), [Some(SLOT), None]);
}
