//! A send through a UINTC against its receiver's sleep, which the controller cannot end.
//!
//! The models have no handler, so they also show that no wake-up depends on one.
#![allow(unsafe_code)]

use std::ptr;
use std::rc::Rc;

use loom::thread::{self, JoinHandle};
use rel4_sys::extension::ring::Word;
use uintr_rt::{Backend, Doorbell, Receiver, Sleep, Vector};

use crate::kernel::{Notification, Tcb};
use crate::support::check;

/// The calling thread, as a receiver.
struct Attached {
    tcb: Tcb,
    receiver: Box<Receiver>,
    flag: Rc<Word>,
}

impl Attached {
    fn new() -> Self {
        let tcb = Tcb {
            notification: Rc::new(Notification::with_receiver()),
            ..Tcb::default()
        };
        tcb.enter();
        let (flag, own) = (Rc::<Word>::default(), tcb.cspace.mint(&tcb.notification, 0));
        // SAFETY: the slot holds this thread's notification. The flag and the boxed receiver stay in place.
        let receiver = unsafe {
            let page = ptr::from_ref(&*flag).expose_provenance();
            let receiver = Box::new(Receiver::new(own, true).exporting(page));
            receiver.attach(Backend::Uintc);
            receiver
        };
        Self {
            tcb,
            receiver,
            flag,
        }
    }

    /// Starts a thread that has a doorbell for `vector`.
    fn sender(&self, vector: Vector, body: impl FnOnce(Doorbell) + 'static) -> JoinHandle<()> {
        let (tcb, flag) = (self.tcb.sibling(), self.flag.clone());
        let slot = tcb.cspace.mint(&self.tcb.notification, vector.bit());
        thread::spawn(move || {
            tcb.enter();
            let page = ptr::from_ref(&*flag).expose_provenance();
            // SAFETY: this thread keeps the flag.
            let doorbell = unsafe { Doorbell::new(slot, vector).import(Backend::Uintc, page) };
            body(doorbell.through(slot as u8));
        })
    }

    fn wait_for(&self, mut vectors: usize) {
        while vectors != 0 {
            self.receiver.sleep(Sleep::default());
            vectors &= !self.receiver.take();
        }
    }
}

#[test]
fn a_send_wakes_a_receiver_that_goes_to_sleep_and_shows_it_the_message() {
    const VECTOR: Vector = Vector::new(5);
    check(4, [false, true], || {
        let (own, message) = (Attached::new(), Rc::new(Word::default()));
        let written = message.clone();
        let sender = own.sender(VECTOR, move |doorbell| {
            written.set(1);
            doorbell.send_signal();
        });
        own.receiver.look();
        own.wait_for(VECTOR.bit() & !own.receiver.take());
        assert_eq!(message.get(), 1);
        sender.join().unwrap();
        own.tcb.notification.has_had(VECTOR)
    });
}

/// The second send can meet the receiver as it wakes for the first, or in its next sleep.
#[test]
fn two_senders_race_with_two_sleeps() {
    let vectors = [5, 6].map(Vector::new);
    let outcomes = [[false, false], [false, true], [true, false], [true, true]];
    check(3, outcomes, move || {
        let own = Attached::new();
        let senders = vectors.map(|vector| own.sender(vector, |doorbell| doorbell.send_signal()));
        own.wait_for(vectors[0].bit() | vectors[1].bit());
        senders
            .into_iter()
            .for_each(|sender| sender.join().unwrap());
        vectors.map(|vector| own.tcb.notification.has_had(vector))
    });
}
