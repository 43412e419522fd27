//! One operation for each token, more than the kernel can end in one piece.

use super::agent::Agent;
use super::operation::{END_BADGE, Operation};
use super::ring::{CAPACITY, Request};
use alloc::rc::Rc;
use alloc::vec::Vec;
use rel4::cap::{ObjectType, Untyped};
use rel4::memory::{self, Owned, Slot};
use rel4::{Env, Result};
use rel4_sys::extension::SleepFlags;
use rel4_sys::extension::operation::{Status, TOKENS};
use rel4_sys::label::Label;

/// Operations of one owner that share one buffer.
pub struct Many {
    /// Their owner.
    pub owner: Rc<Agent>,
    /// Provides the buffer and its frame, and is never bound itself.
    pub template: Operation,
    slots: Vec<Slot>,
    /// What they are made from.
    pub memory: Owned<Untyped>,
}

impl Many {
    /// Binds them.
    pub async fn new(owner: Rc<Agent>) -> Result<Self> {
        let (kind, mut slots) = (ObjectType::Operation, Vec::new());
        let memory = memory::allocate_untyped(kind.size_bits(0) + TOKENS.ilog2() as usize).await?;
        for _ in 0..TOKENS {
            let slot = Slot::new()?;
            memory.untyped_retype_blocking(kind, 0, Env::get().cspace(), slot.cptr(), 1)?;
            slots.push(slot);
        }
        let template = Operation::unbound().await?;
        let many = Self {
            owner,
            template,
            slots,
            memory,
        };
        many.invoke_each(|token| {
            let mut bind = many.template.bind();
            bind.words[..2].copy_from_slice(&[token, END_BADGE]);
            bind
        });
        Ok(many)
    }

    /// Starts them in the order of their tokens, each with an empty message. All must wait.
    pub fn start(&self, label: Label, target: impl Fn(usize) -> usize) {
        self.template.buffer().set_status(Status::Pending);
        self.invoke_each(|token| Request::new(0, label, &[], &[target(token)]));
    }

    fn invoke_each(&self, request: impl Fn(usize) -> Request) {
        for (token, slot) in self.slots.iter().enumerate() {
            let cptr = slot.cptr();
            self.owner.ring.submit(&Request {
                cptr,
                ..request(token)
            });
            if self.owner.ring.outstanding() == CAPACITY {
                self.owner.sleep(SleepFlags::RUN);
                assert_eq!(self.owner.answers(), [Ok(()); CAPACITY]);
            }
        }
    }

    /// Takes the tokens that are set, in ascending order.
    pub fn take_tokens(&self) -> Vec<usize> {
        let mut tokens = Vec::new();
        (self.owner.ring.completions()).take(|token| tokens.push(token));
        tokens
    }
}
