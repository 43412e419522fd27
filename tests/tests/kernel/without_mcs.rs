//! The kernel without MCS has none of its labels and object types.

use rel4::cap::{Capability, ObjectType};
use rel4::memory::{Slot, allocate_untyped};
use rel4::{Env, KernelError, Result, thread};
use rel4_sys::label::Label;
use rel4_sys::mcs::ROOT_CONTEXT_SLOT;
use rel4_sys::object::CapKind;
use rel4_sys::trap;
use rel4_tests::require;
use rel4_tests::rig::mcs::{self, EMPTY};
use rel4_tests::rig::{Agent, Place, Request, Rig, Via};

#[rel4::test]
async fn its_labels_and_object_types_are_refused(env: Env) -> Result<()> {
    require!(
        trap::identify(ROOT_CONTEXT_SLOT) == CapKind::Null as usize,
        "the kernel has MCS"
    );
    assert!(!mcs::is_present());
    let agent = Agent::new(&Rig::new(), Place::HOME).await?;
    let (memory, slot, root) = (
        allocate_untyped(12).await?,
        Slot::new()?,
        env.cspace().cptr(),
    );
    for via in [Via::Trap, Via::Ring] {
        for &label in Label::ALL.iter().filter(|label| label.needs_mcs()) {
            for target in [thread::tcb().cptr(), memory.cptr(), root] {
                let answer = agent.invoke(via, &Request::new(target, label, &[EMPTY], &[0; 5]));
                assert_eq!(answer, Err(KernelError::IllegalOperation), "{label:?}");
            }
        }
        for kind in [ObjectType::SchedContext, ObjectType::Reply] {
            let words = [kind as usize, 8, 0, 0, slot.cptr(), 1];
            let retype = Request::new(memory.cptr(), Label::UntypedRetype, &[root], &words);
            let refusal = KernelError::InvalidArgument { argument: 0 };
            assert_eq!(agent.invoke(via, &retype), Err(refusal), "{kind:?}");
        }
    }
    Ok(())
}
