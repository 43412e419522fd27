//! What does and does not change a service's protocol number.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use futures::FutureExt;

use crate::Error;
use crate::ipc::Caller;

/// The protocol of a trait with these options and methods.
macro_rules! protocol {
    ($name:ident, $client:ident, ($($options:tt)*), $($methods:tt)*) => {{
        #[rel4_async_macros::service($($options)*)]
        trait $name { $($methods)* }
        match $client::connect("").now_or_never() {
            Some(Err(Error::Unreachable(_, protocol))) => protocol,
            other => panic!("{other:?}"),
        }
    }};
}

macro_rules! counter {
    ($($methods:tt)*) => { protocol!(Counter, CounterClient, (), $($methods)*) };
}

#[test]
fn the_number_is_the_same_in_every_release() {
    let protocol = protocol!(
        Counter,
        CounterClient,
        (version = 2),
        async fn add(&self, amount: u64) -> u64;
    );
    // FNV-1a of "Counter 2 add ( u64 , ) u64 ; ".
    assert_eq!(protocol, 0x1121_3766_9280_e3cc);
}

#[test]
fn what_does_not_travel_does_not_count() {
    macro_rules! through_a_fragment {
        ($ty:ty) => {
            counter!(
                async fn add(&self, amounts: Vec<$ty>);
            )
        };
    }
    let protocols = BTreeSet::from([
        counter!(
            async fn add(&self, amounts: Vec<(u8, u8)>);
        ),
        counter!(
            #[doc = "Adds."]
            async fn r#add(&self, renamed: Vec<(u8, u8)>) -> ();
        ),
        counter!(
            async fn add(&self, caller: Caller, amounts: Vec<(u8, u8)>);
        ),
        through_a_fragment!((u8, u8)),
    ]);
    assert_eq!(protocols.len(), 1);
}

#[test]
fn names_versions_types_and_order_count() {
    let protocols = [
        counter!(
            async fn add(&self, amount: u8);
        ),
        protocol!(Meter, MeterClient, (), async fn add(&self, amount: u8);),
        protocol!(
            Counter,
            CounterClient,
            (version = 1),
            async fn add(&self, amount: u8);
        ),
        counter!(
            async fn sum(&self, amount: u8);
        ),
        counter!(
            async fn add(&self, amount: i8);
        ),
        counter!(
            async fn add(&self, amount: (u8,));
        ),
        counter!(
            async fn add(&self) -> u8;
        ),
        counter!(
            async fn add(&self, amount: u8);
            async fn reset(&self);
        ),
        counter!(
            async fn reset(&self);
            async fn add(&self, amount: u8);
        ),
    ];
    assert_eq!(BTreeSet::from(protocols).len(), protocols.len());
}
